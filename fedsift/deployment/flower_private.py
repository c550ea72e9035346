"""Every touch of Flower's private API that a deployment needs. The version pin guards these."""

import hashlib
import logging
import ssl
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import httpx
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import load_ssh_private_key
from flwr.app import Error, Message
from flwr.cli.build import build_fab_from_disk
from flwr.common import constant
from flwr.common.constant import ErrorCode, Status, SubStatus
from flwr.common.serde import fab_to_proto, user_config_to_proto
from flwr.proto import control_pb2 as control
from flwr.proto.fleet_pb2 import (
    ActivateNodeRequest,
    DeactivateNodeRequest,
    PullMessagesRequest,
    PullMessagesResponse,
    PushMessagesRequest,
)
from flwr.proto.node_pb2 import NodeInfo
from flwr.proto.runtime_pb2 import AcquireTaskRequest
from flwr.supercore import interceptors
from flwr.supercore.constant import NodeStatus, TaskType
from flwr.supercore.control import ControlHttpClient
from flwr.supercore.error import ApiErrorCode, FlowerError
from flwr.supercore.fab import Fab
from flwr.supercore.protobuf.client import ProtobufClient, ProtobufRequestContext
from flwr.supercore.runtime import RuntimeHttpClient

from fed_protocol.identity import public_half
from fed_protocol.transport.stream.notices import ErrorSent, notify_of_round
from fedsift.deployment.proxies import Proxy
from fedsift.simulation.bundle import write_app
from fedsift_base.events import Event, send

if TYPE_CHECKING:
    from flwr.supernode.fleet_http_client import FleetHttpClient

Api = TypeVar("Api", bound=ProtobufClient)

COMPLETED, ONLINE = SubStatus.COMPLETED, NodeStatus.ONLINE
# Seconds by which a node's clock may differ from the SuperLink's
MOST_AHEAD = constant.SYSTEM_TIME_TOLERANCE
MOST_BEHIND = constant.TIMESTAMP_TOLERANCE + constant.SYSTEM_TIME_TOLERANCE
SUPERNODE = (sys.executable, "-P", "-m", __name__, "flower-supernode")


class NodeConnected(Event):
    node: int


class NodeRefused(Event):
    """The SuperLink would not let it connect."""


class Contact(Event):
    """Sent for each request that the SuperLink does not answer, and for the first that it does."""

    is_answered: bool


class RunBegun(Event):
    """The node has its first message of a run."""


def _api(
    kind: type[Api], url: str, *signers: Any, proxy: Proxy | None = None, **options: Any
) -> Api:
    """Flower's constructor takes its proxy from the environment, even for loopback."""
    api = kind.__new__(kind)
    api._base_url, api._interceptors, api._retry_invoker = url, signers, None
    way = proxy.url if proxy else None
    api._client = httpx.Client(proxy=way, trust_env=False, **{"timeout": 30, **options})
    return api


@cache
def build_bundle() -> Fab:
    """The installed fedsift as Flower ships it. The same code always gives the same hash."""
    with tempfile.TemporaryDirectory(prefix="fedsift-") as scratch:
        write_app(Path(scratch, "fedsift"))
        content = build_fab_from_disk(Path(scratch, "fedsift"))
    return Fab(hashlib.sha256(content).hexdigest(), content, {})


class Control:
    """A SuperLink's Control API. Every call may raise `httpx.HTTPError`."""

    def __init__(
        self, address: str, authority: Path, operator: Path | None = None, timeout: float = 30
    ) -> None:
        tls = ssl.create_default_context(cafile=authority)
        if operator:
            tls.load_cert_chain(operator)
        self._api = _api(ControlHttpClient, f"https://{address}", verify=tls, timeout=timeout)

    def close(self) -> None:
        self._api.close()

    def registered(self) -> list[NodeInfo]:
        nodes = self._api.ListNodes(control.ListNodesRequest()).nodes_info
        return [node for node in nodes if node.status != NodeStatus.UNREGISTERED]

    def register(self, name: str, public_key: bytes) -> None:
        self._api.RegisterNode(control.RegisterNodeRequest(public_key=public_key, name=name))

    def unregister(self, node: int) -> None:
        self._api.UnregisterNode(control.UnregisterNodeRequest(node_id=node))

    def start(self, bundle: Fab, run_config: Mapping[str, Any]) -> int:
        request = control.StartRunRequest(
            fab=fab_to_proto(bundle), override_config=user_config_to_proto(dict(run_config))
        )
        return self._api.StartRun(request).run_id

    def stop(self, run: int) -> None:
        with suppress(httpx.HTTPStatusError):  # it has just finished by itself
            self._api.StopRun(control.StopRunRequest(run_id=run))

    def unfinished(self) -> list[int]:
        runs = self._api.ListRuns(control.ListRunsRequest()).run_dict
        return [key for key, run in runs.items() if run.status.status != Status.FINISHED]

    def ending(self, run: int) -> tuple[str, str]:
        """How a run ended and Flower's words on that, or two empty strings while it goes on."""
        status = self._api.ListRuns(control.ListRunsRequest(run_id=run)).run_dict[run].status
        return status.sub_status, status.details

    def output(self, run: int, after: float) -> Iterator[tuple[str, float]]:
        """Yield what the ServerApp prints, with the time to go on from, until the run ends."""
        request = control.StreamLogsRequest(run_id=run, after_timestamp=after)
        for response in self._api.StreamLogs(request):
            yield response.log_output, response.latest_timestamp


class NodeTasks:
    """A SuperNode's queue of messages that wait for a ClientApp process."""

    def __init__(self, address: str, secret: bytes) -> None:
        self._url = f"http://{address}"
        signer = interceptors.SuperExecAuthHttpInterceptor(
            master_secret=secret, protected_methods=["/flwr.proto.Runtime/AcquireTask"]
        )
        self._api = _api(RuntimeHttpClient, self._url, signer)

    def next(self) -> tuple[str, str] | None:
        """Return a task's token and its bundle's hash, which the SuperNode checks the code by."""
        request = AcquireTaskRequest(supported_task_types=[TaskType.CLIENT_APP])
        response = self._api.AcquireTask(request)
        return (response.token, response.task.fab_hash) if response.token else None

    def refuse(self, token: str, reason: str) -> None:
        """Answer a task with an error, without unpacking its bundle."""
        from flwr.supernode.runtime import run_clientapp as task

        signer = interceptors.RuntimeTokenHttpInterceptor(token)
        with closing(_api(RuntimeHttpClient, self._url, signer)) as api:
            request, context, _, _ = task.pull_task_input(api)
            reply = Message(Error(ErrorCode.INVALID_FAB, reason), reply_to=request)
            task.push_message(api, reply, context)
            task.push_task_output(api, None, SubStatus.FAILED, reason)


def _fleet(
    address: str, authority: Path, key_file: Path, proxy: Proxy | None, timeout: float
) -> "FleetHttpClient":
    from flwr.supernode.fleet_http_client import FleetHttpClient
    from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor

    key = load_ssh_private_key(key_file.read_bytes(), None)
    assert isinstance(key, ec.EllipticCurvePrivateKey)
    signer = NodeAuthHttpInterceptor(key, key.public_key())
    tls = ssl.create_default_context(cafile=authority)
    url = f"https://{address}"
    return _api(FleetHttpClient, url, signer, proxy=proxy, verify=tls, timeout=timeout)


def sign_off(
    address: str, authority: Path, key_file: Path, node: int, proxy: Proxy | None = None
) -> None:
    """Tell the SuperLink that a node is gone. Otherwise it bars its return for up to a minute."""
    with (
        closing(_fleet(address, authority, key_file, proxy, 3)) as fleet,
        suppress(httpx.HTTPError),
    ):
        fleet.DeactivateNode(DeactivateNodeRequest(node_id=node))


def is_key_known(
    address: str, authority: Path, key_file: Path, proxy: Proxy | None, timeout: float
) -> bool:
    """Ask to connect with an impossible heartbeat, which leaves a node that is online as it is.

    The SuperLink looks for the key first, so the code of its refusal tells. May raise an
    `httpx.HTTPError`.
    """
    request = ActivateNodeRequest(public_key=public_half(key_file.read_bytes()))
    try:
        with closing(_fleet(address, authority, key_file, proxy, timeout)) as fleet:
            fleet.ActivateNode(request)
    except httpx.HTTPStatusError as error:
        code = _error_code(error.response)
        if code == ApiErrorCode.FLEET_NODE_ACTIVATION_FAILED:
            return False
        if code != ApiErrorCode.FLEET_INVALID_HEARTBEAT_INTERVAL:
            raise
    return True


def _error_code(response: httpx.Response) -> int | None:
    error = FlowerError.from_json(response.text) if response.is_error else None
    return error.code if error else None


class _Observer:
    """Sends events for what passes between a SuperNode and its SuperLink."""

    def __init__(self) -> None:
        self._is_answered = True
        self._run: int | None = None

    def contact(self, is_answered: bool) -> None:
        if not (is_answered and self._is_answered):
            self._is_answered = is_answered
            send(Contact(is_answered=is_answered))

    def exchange(self, request: object, response: httpx.Response) -> None:
        is_barred = response.status_code == httpx.codes.UNAUTHORIZED
        self.contact(not (response.is_server_error or is_barred))
        if _error_code(response) == ApiErrorCode.FLEET_NODE_ACTIVATION_FAILED:
            send(NodeRefused())
        elif isinstance(request, PushMessagesRequest):
            for reply in request.messages_list:
                if reply.HasField("error"):
                    send(ErrorSent(reason=reply.error.reason))
        elif isinstance(request, PullMessagesRequest) and response.is_success:
            for message in PullMessagesResponse.FromString(response.content).messages_list:
                if message.metadata.run_id != self._run:
                    self._run = message.metadata.run_id
                    send(RunBegun())
                notify_of_round(message.metadata.group_id)


def _observe_fleet() -> None:
    from flwr.supercore import retry
    from flwr.supernode.fleet_http_client import FleetHttpClient

    observer, plain = _Observer(), FleetHttpClient._send

    def observed(api: FleetHttpClient, context: ProtobufRequestContext) -> httpx.Response:
        try:
            response = plain(api, context)
        except httpx.TransportError:
            observer.contact(False)
            raise
        observer.exchange(context.message, response)
        return response

    FleetHttpClient._send = observed  # type: ignore[assignment]
    retrying = Path(retry.__file__).parent  # it logs every attempt, and never the cause
    logging.getLogger("flwr").addFilter(lambda record: Path(record.pathname).parent != retrying)


def _run_supernode() -> None:
    """Flower's SuperNode, made to send an event on connecting, which it otherwise only logs."""
    from flwr.supernode.cli import flower_supernode
    from flwr.supernode.nodestate.in_memory_nodestate import InMemoryNodeState

    store = InMemoryNodeState.set_node_id

    def store_and_send(state: InMemoryNodeState, node_id: int) -> None:
        store(state, node_id)
        send(NodeConnected(node=node_id))

    InMemoryNodeState.set_node_id = store_and_send  # type: ignore[assignment]
    _observe_fleet()
    del sys.argv[0]
    flower_supernode()


if __name__ == "__main__":
    _run_supernode()
