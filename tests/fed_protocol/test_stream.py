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
from fed_protocol.transport.limits import DEFAULT_REPLY_ALLOWANCE, REPLY_LIMIT
from fed_protocol.transport.stream import connection as framing
from fed_protocol.transport.stream import notices
from fed_protocol.transport.stream.client import StreamClient
from fed_protocol.transport.stream.notices import ErrorSent, RoundAsked
from fed_protocol.transport.stream.server import StreamServer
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


def ask(server, message):
    server.send(message)
    while not (replies := server.collect([message.metadata.message_id], 0.05)):
        pass
    return replies[0]


@pytest.fixture
def server():
    server = StreamServer("127.0.0.1:0", SERVER.certificate, SERVER.key)
    yield server
    server.close()


def client(server, node, token):
    return StreamClient(f"127.0.0.1:{server.port}", AUTHORITY.certificate, node, token)


def connect(server, answer):
    own = client(server, 2, server.admit(2))
    threading.Thread(target=own.serve, args=(answer,), daemon=True).start()
    wait_until(server.connected, 10)


def raw_call(server, frames, channel=None):
    address = f"127.0.0.1:{server.port}"
    channel = channel or grpc.secure_channel(
        address, grpc.ssl_channel_credentials(AUTHORITY.certificate)
    )
    headers = (framing.NODE_HEADER, "2"), (framing.TOKEN_HEADER, server.admit(2))
    call = channel.stream_stream(framing.ROUTE)(frames, metadata=headers, timeout=30)
    call.keep = channel
    return call


def was_ended_by_the_server(call):
    with suppress(grpc.RpcError):
        list(call)
    return call.code() != grpc.StatusCode.DEADLINE_EXCEEDED


def test_a_served_client_tells_of_each_new_round_and_each_error(server, monkeypatch):
    def answer(message):
        is_refused = "refuse" in message.content
        return (
            Message(Error(m.DECLINED, "refused"), reply_to=message) if is_refused else echo(message)
        )

    told = []
    monkeypatch.setenv(notices.SERVED_VARIABLE, "1")
    monkeypatch.setattr(notices, "send", told.append)
    connect(server, answer)

    for group, content in [("", {}), ("1", {}), ("1", {"refuse": ConfigRecord()}), ("2", {})]:
        message = request(content)
        message.metadata.group_id = group
        ask(server, message)

    assert told == [RoundAsked(round=1), ErrorSent(reason="refused"), RoundAsked(round=2)]


def test_every_kind_of_record_survives_the_wire():
    values = {"text": "é", "raw": b"\x00", "many": [b"a", b""], "seed": 2**62, "on": True}
    content = {
        "arrays": m.to_record({"a": np.arange(6).reshape(2, 3), "b": np.float32([0.1])}),
        "config": ConfigRecord(values),
        "metrics": MetricRecord({"loss": 0.1 + 0.2, "all": [1, 2]}),
    }

    envelope = decode(memoryview(b"".join(encode("7", request(content)))))

    assert (envelope.request_id, envelope.message_type) == ("7", m.TRAIN)
    assert {k: (type(r), dict(r)) for k, r in envelope.body.items()} == {
        k: (type(r), dict(r)) for k, r in content.items()
    }


@given(st.data())
def test_an_envelope_that_is_cut_or_padded_is_refused(data):
    whole = b"".join(encode("7", request({"arrays": m.to_record({"a": np.ones(3)})})))
    broken = data.draw(
        st.integers(0, len(whole) - 1).map(lambda end: whole[:end])
        | st.binary(min_size=1).map(lambda more: whole + more)
    )

    with pytest.raises(WireError):
        decode(memoryview(broken))


def test_two_vgg16s_go_there_and_back(server):
    connect(server, echo)
    weights = np.arange(122_000_000 // 4, dtype=np.int32)

    reply = ask(server, request({m.ARRAYS: m.to_record({"w": weights})}))

    assert np.array_equal(m.read_arrays(reply)["w"], weights)


def test_an_error_comes_back_as_one(server):
    connect(server, lambda message: Message(Error(m.DECLINED, "no"), reply_to=message))

    assert ask(server, request()).error.reason == "no"


def test_a_token_opens_only_its_own_nodes_stream(server):
    own, others = server.admit(2), server.admit(3)
    server.admit(4), server.revoke(4)

    for node, token in [
        (2, "wrong"),
        (2, ""),
        (2, others),
        (9, own),
        (4, server._sessions[4].token),
    ]:
        assert client(server, node, token).serve(echo) == "had its token refused"
    assert server.connected() == []


def test_a_token_is_good_for_one_run(server):
    next_run = StreamServer("127.0.0.1:0", SERVER.certificate, SERVER.key)
    next_run.admit(2)

    assert client(next_run, 2, server.admit(2)).serve(echo) == "had its token refused"
    next_run.close()


@pytest.mark.parametrize("trusted", [None, Authority().certificate], ids=["plain", "other CA"])
def test_nothing_passes_without_tls_to_the_right_server(trusted, server):
    address = f"127.0.0.1:{server.port}"
    channel = (
        grpc.secure_channel(address, grpc.ssl_channel_credentials(trusted))
        if trusted
        else grpc.insecure_channel(address)
    )

    assert (
        raw_call(server, iter([framing.HEARTBEAT]), channel).code() == grpc.StatusCode.UNAVAILABLE
    )
    assert server.last_heard(2) == float("-inf")


def test_a_break_during_a_request_costs_neither_the_reply_nor_a_second_computation(server):
    def answer_after_a_break(message):
        calls.append(message)
        broken = server._sessions[2].connection
        server._sessions[2].disconnect()
        wait_until(lambda: server._sessions[2].connection is not broken, 10)
        return echo(message)

    calls = []
    connect(server, answer_after_a_break)

    reply = ask(server, request({m.CONFIG: ConfigRecord({"x": 1})}))

    assert (m.read_values(reply)["x"], len(calls)) == (1, 1)


def test_a_slow_node_is_not_lost_but_a_silent_one_is(server, monkeypatch):
    monkeypatch.setattr(framing, "HEARTBEAT_SECONDS", 0.1)
    monkeypatch.setattr(framing, "SILENCE_SECONDS", 1.5)
    never = threading.Event()
    frozen = raw_call(server, iter(never.wait, True))
    wait_until(server.connected, 10)

    assert ask(server, request()).error.reason == "lost its connection"
    assert was_ended_by_the_server(frozen)
    never.set()
    connect(server, lambda message: time.sleep(3) or echo(message))
    assert not ask(server, request()).has_error()


def test_an_endless_reply_is_cut_off_at_the_limit(server):
    def endless():
        asked.wait()
        for _ in range(1000):
            sent.append(1)
            yield framing.FRAGMENT + bytes(framing.FRAGMENT_BYTES)

    asked, sent, message = threading.Event(), [], request()
    call = raw_call(server, endless())
    wait_until(server.connected, 10)
    server.send(message)
    asked.set()

    (reply,) = server.collect([message.metadata.message_id], 20)
    assert reply.error.reason == "sent an oversized reply"
    assert was_ended_by_the_server(call)
    assert len(sent) < 1000


@pytest.mark.parametrize(
    ("declared", "size", "passes"),
    [
        (None, DEFAULT_REPLY_ALLOWANCE - 1000, True),
        (None, DEFAULT_REPLY_ALLOWANCE + 1000, False),
        (2 * DEFAULT_REPLY_ALLOWANCE, 2 * DEFAULT_REPLY_ALLOWANCE, True),
        (1000, 2**20, False),
    ],
)
def test_a_declared_limit_replaces_the_default_one(server, declared, size, passes):
    content = RecordDict({m.ARRAYS: m.to_record({"w": np.zeros(size, np.uint8)})})
    connect(server, lambda message: Message(content, reply_to=message))
    config = ConfigRecord({REPLY_LIMIT: declared} if declared else {})

    reply = ask(server, request({m.CONFIG: config}))

    if passes:
        assert m.read_arrays(reply)["w"].nbytes == size
    else:
        assert reply.error.reason == "sent an oversized reply"


def test_a_port_in_use_is_named(server):
    with pytest.raises(RunError, match="another run"):
        StreamServer(f"127.0.0.1:{server.port}", SERVER.certificate, SERVER.key)
