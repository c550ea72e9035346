"""The client's end of the stream: it dials out, dials again after a break, and answers."""

import math
import queue
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress

import grpc
from flwr.app import Message, RecordDict

from fed_protocol.transport.flower_private import set_message_id
from fed_protocol.transport.stream import link as links
from fed_protocol.transport.stream.link import Link
from fed_protocol.transport.stream.wire import Parcel, WireError, encode

REDIAL_SECONDS = 0.5
GIVE_UP_SECONDS = 30.0  # then the node goes back to Flower, to be invited again
OPTIONS = (
    *links.CHANNEL_OPTIONS,
    ("grpc.use_local_subchannel_pool", 1),  # a new dial must not inherit the last one's back-off
    ("grpc.service_config_disable_resolution", 1),
)


class Dialer:
    def __init__(self, address: str, authority: bytes, node: int, token: str) -> None:
        self._address = address
        self._credentials = grpc.ssl_channel_credentials(authority)
        self._node = node
        self._headers = (links.NODE_HEADER, str(node)), (links.TOKEN_HEADER, token)
        self._inbox: queue.SimpleQueue[tuple[Link, Parcel] | str] = queue.SimpleQueue()

    def serve(self, answer: Callable[[Message], Message]) -> str:
        """Answer requests on this thread. Return why the stream ended, or "" if the run did."""
        threading.Thread(target=self._keep_dialling, daemon=True).start()
        last_id, last_reply = None, list[bytes]()
        while not isinstance(item := self._inbox.get(), str):
            link, parcel = item
            if link.is_closed or not isinstance(parcel.body, RecordDict):
                continue  # if the server still wants it, it asks again on the next link
            if parcel.request_id != last_id:  # a repeated request is not worked out twice
                request = Message(
                    parcel.body, self._node, parcel.message_type, group_id=parcel.group_id
                )
                set_message_id(request, parcel.request_id)
                last_id, last_reply = parcel.request_id, encode(parcel.request_id, answer(request))
            link.send(last_reply)
        return item

    def _keep_dialling(self) -> None:
        ending, heard = "could not keep the stream open", time.monotonic()
        try:
            while time.monotonic() - heard < GIVE_UP_SECONDS:
                link = Link()
                status = self._dial(link)
                if link.got_goodbye or status == grpc.StatusCode.UNAUTHENTICATED:
                    ending = "" if link.got_goodbye else "had its token refused"
                    break
                heard = link.heard if link.is_answered else heard
                time.sleep(REDIAL_SECONDS)
        finally:
            self._inbox.put(ending)

    def _dial(self, link: Link) -> grpc.StatusCode:
        with grpc.secure_channel(self._address, self._credentials, OPTIONS) as channel:
            method: grpc.StreamStreamMultiCallable[bytes, bytes] = channel.stream_stream(
                links.ROUTE
            )
            call = method(link.outgoing(), metadata=self._headers)
            listener = threading.Thread(target=self._listen, args=(link, call), daemon=True)
            listener.start()
            while listener.is_alive() and not link.is_silent:
                listener.join(links.PULSE_SECONDS)
            call.cancel()
            link.close()
            listener.join()
            return call.code()

    def _listen(self, link: Link, frames: Iterator[bytes]) -> None:
        with suppress(grpc.RpcError, WireError):
            for parcel in link.incoming(frames, lambda: math.inf):
                self._inbox.put((link, parcel))
