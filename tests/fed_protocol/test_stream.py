"""The stream's two ends, over TLS on loopback."""

import itertools
import threading
import time
from contextlib import suppress

import grpc
import numpy as np
import pytest
from flwr.app import ConfigRecord, Error, Message, MetricRecord, RecordDict
from hypothesis import given
from hypothesis import strategies as st

from fed_protocol import messages as m
from fed_protocol.transport.flower_private import ensure_identity, set_message_id
from fed_protocol.transport.stream import link as links
from fed_protocol.transport.stream.dialer import Dialer
from fed_protocol.transport.stream.switchboard import Switchboard
from fed_protocol.transport.stream.wire import WireError, decode, encode
from fedsift.deployment.keys import Authority
from fedsift_base.errors import RunError
from tests.support import wait_until

AUTHORITY = Authority()
SERVER = AUTHORITY.for_server(["127.0.0.1"])
NUMBERS = itertools.count()


def request(content=None, node=2):
    ensure_identity()
    message = Message(RecordDict(content or {}), node, m.TRAIN)
    set_message_id(message, str(next(NUMBERS)))
    return message


def echo(message):
    return Message(message.content, reply_to=message)


def ask(board, message):
    board.send(message)
    while not (replies := board.collect([message.metadata.message_id], 0.05)):
        pass
    return replies[0]


@pytest.fixture
def board():
    switchboard = Switchboard("127.0.0.1:0", SERVER.certificate, SERVER.key)
    yield switchboard
    switchboard.close()


def dialer(board, node, token):
    return Dialer(f"127.0.0.1:{board.port}", AUTHORITY.certificate, node, token)


def connect(board, answer):
    own = dialer(board, 2, board.admit(2))
    threading.Thread(target=own.serve, args=(answer,), daemon=True).start()
    wait_until(board.connected, 10)


def raw_call(board, frames, channel=None):
    address = f"127.0.0.1:{board.port}"
    channel = channel or grpc.secure_channel(
        address, grpc.ssl_channel_credentials(AUTHORITY.certificate)
    )
    headers = (links.NODE_HEADER, "2"), (links.TOKEN_HEADER, board.admit(2))
    call = channel.stream_stream(links.ROUTE)(frames, metadata=headers, timeout=30)
    call.keep = channel
    return call


def was_ended_by_the_server(call):
    with suppress(grpc.RpcError):
        list(call)
    return call.code() != grpc.StatusCode.DEADLINE_EXCEEDED


def test_every_kind_of_record_survives_the_wire():
    values = {"text": "é", "raw": b"\x00", "many": [b"a", b""], "seed": 2**62, "on": True}
    content = {
        "arrays": m.to_record({"a": np.arange(6).reshape(2, 3), "b": np.float32([0.1])}),
        "config": ConfigRecord(values),
        "metrics": MetricRecord({"loss": 0.1 + 0.2, "all": [1, 2]}),
    }

    parcel = decode(memoryview(b"".join(encode("7", request(content)))))

    assert (parcel.request_id, parcel.message_type) == ("7", m.TRAIN)
    assert {k: (type(r), dict(r)) for k, r in parcel.body.items()} == {
        k: (type(r), dict(r)) for k, r in content.items()
    }


@given(st.data())
def test_a_parcel_that_is_cut_or_padded_is_refused(data):
    whole = b"".join(encode("7", request({"arrays": m.to_record({"a": np.ones(3)})})))
    broken = data.draw(
        st.integers(0, len(whole) - 1).map(lambda end: whole[:end])
        | st.binary(min_size=1).map(lambda more: whole + more)
    )

    with pytest.raises(WireError):
        decode(memoryview(broken))


def test_two_vgg16s_go_there_and_back(board):
    connect(board, echo)
    weights = np.arange(122_000_000 // 4, dtype=np.int32)

    reply = ask(board, request({m.ARRAYS: m.to_record({"w": weights})}))

    assert np.array_equal(m.read_arrays(reply)["w"], weights)


def test_an_error_comes_back_as_one(board):
    connect(board, lambda message: Message(Error(m.DECLINED, "no"), reply_to=message))

    assert ask(board, request()).error.reason == "no"


def test_a_token_opens_only_its_own_nodes_stream(board):
    own, others = board.admit(2), board.admit(3)
    board.admit(4), board.shut_out(4)

    for node, token in [(2, "wrong"), (2, ""), (2, others), (9, own), (4, board._seats[4].token)]:
        assert dialer(board, node, token).serve(echo) == "had its token refused"
    assert board.connected() == []


def test_a_token_is_good_for_one_run(board):
    next_run = Switchboard("127.0.0.1:0", SERVER.certificate, SERVER.key)
    next_run.admit(2)

    assert dialer(next_run, 2, board.admit(2)).serve(echo) == "had its token refused"
    next_run.close()


@pytest.mark.parametrize("trusted", [None, Authority().certificate], ids=["plain", "other CA"])
def test_nothing_passes_without_tls_to_the_right_server(trusted, board):
    address = f"127.0.0.1:{board.port}"
    channel = (
        grpc.secure_channel(address, grpc.ssl_channel_credentials(trusted))
        if trusted
        else grpc.insecure_channel(address)
    )

    assert raw_call(board, iter([links.PULSE]), channel).code() == grpc.StatusCode.UNAVAILABLE
    assert board.last_heard(2) == float("-inf")


def test_a_break_during_a_request_costs_neither_the_reply_nor_a_second_computation(board):
    def answer_after_a_break(message):
        calls.append(message)
        broken = board._seats[2].link
        board._seats[2].hang_up()
        wait_until(lambda: board._seats[2].link is not broken, 10)
        return echo(message)

    calls = []
    connect(board, answer_after_a_break)

    reply = ask(board, request({m.CONFIG: ConfigRecord({"x": 1})}))

    assert (m.read_values(reply)["x"], len(calls)) == (1, 1)


def test_a_slow_node_is_not_lost_but_a_silent_one_is(board, monkeypatch):
    monkeypatch.setattr(links, "PULSE_SECONDS", 0.1)
    monkeypatch.setattr(links, "SILENCE_SECONDS", 1.5)
    never = threading.Event()
    frozen = raw_call(board, iter(never.wait, True))
    wait_until(board.connected, 10)

    assert ask(board, request()).error.reason == "lost its connection"
    assert was_ended_by_the_server(frozen)
    never.set()
    connect(board, lambda message: time.sleep(3) or echo(message))
    assert not ask(board, request()).has_error()


def test_an_endless_reply_is_cut_off_at_the_limit(board):
    def endless():
        asked.wait()
        for _ in range(1000):
            sent.append(1)
            yield links.PIECE + bytes(links.PIECE_BYTES)

    asked, sent, message = threading.Event(), [], request()
    call = raw_call(board, endless())
    wait_until(board.connected, 10)
    board.send(message)
    asked.set()

    (reply,) = board.collect([message.metadata.message_id], 20)
    assert reply.error.reason == "sent an oversized reply"
    assert was_ended_by_the_server(call)
    assert len(sent) < 1000


def test_a_port_in_use_is_named(board):
    with pytest.raises(RunError, match="another run"):
        Switchboard(f"127.0.0.1:{board.port}", SERVER.certificate, SERVER.key)
