"""A round's messages and its books: who took part, who did not, and what it cost."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from flwr.app import ArrayRecord, ConfigRecord, Message, RecordDict
from flwr.serverapp import Grid

from fed_protocol import messages as m
from fed_protocol.job import Job
from fed_protocol.operations import NonFiniteError, Operation, UnsoundReplyError, encode
from fed_protocol.terms import Terms
from fed_protocol.transforms.replicas import Replicas
from fed_protocol.transport.exchange import exchange
from fedsift_base.errors import RunError
from fedsift_base.events import ClientAbsent, emit, log
from noisy_learning.arrays import Arrays
from noisy_learning.methods.base import Method, Progress

Saved = dict[str, dict[str, int]]  # by client and store, the round in which it last saved state
Result = TypeVar("Result")

FAULTS: dict[str, tuple[type[UnsoundReplyError], str]] = {
    m.NON_FINITE: (NonFiniteError, "had NaN or infinite values"),
    m.TOO_LARGE: (NonFiniteError, "had values too large for a secure sum"),
    m.STALE: (UnsoundReplyError, "had lost its copy of the model"),
}
WITHHELD = UnsoundReplyError, "had an unsound reply, which it withheld"


@dataclass(frozen=True)
class Checkpoint:
    """All that the server knows after a round. Clients keep their own state."""

    round: int
    weights: Arrays
    carried: Arrays  # the strategy's
    memory: Arrays  # the method's
    saved: Saved | None = field(default_factory=dict)  # None if the file did not record it
    replicas: Arrays = field(default_factory=dict)  # what clients hold, if requests are compressed


class Exchanges:
    def __init__(
        self,
        job: Job,
        method: Method | None,  # None if no advice goes with the requests
        grid: Grid,
        before: Checkpoint,
        clients: Sequence[m.Client],
        absent: dict[str, str],
    ) -> None:
        self.progress = Progress(before.round + 1, job.horizon)
        self.grid = grid
        self.clients = list(clients)
        self.absent = absent
        self.lost: list[str] = []  # the absent who were asked
        self.refusing: set[str] = set()
        self.diverged = False
        self.memory = before.memory  # the method's, at the server
        self.saved = {name: dict(own) for name, own in (before.saved or {}).items()}
        self.bytes = 0
        self.replicas = Replicas(job, before.replicas, self.progress.round)
        self._job, self._settings, self._job_text = job, job.settings, job.model_dump_json()
        self._by_node = {client.node_id: client for client in clients}
        advice = {c.node_id: method.advice(c.name, self.memory) for c in clients} if method else {}
        self._advice = {node: m.to_notes(arrays) for node, arrays in advice.items() if arrays}

    @property
    def present(self) -> list[m.Client]:
        """The sampled clients that have not dropped out so far."""
        return [client for client in self.clients if client.name not in self.absent]

    def request(
        self,
        client: m.Client,
        message_type: str,
        records: Mapping[str, ArrayRecord],
        config: Mapping[str, int | float | str] | None = None,
    ) -> Message:
        """Build a Flower message, for `configure_train` to return."""
        values = ConfigRecord({m.JOB: self._job_text, m.ROUND: self.progress.round})
        values.update(config or {})
        values[m.STATE_ROUND] = self.saved.get(client.name, {}).get(m.STRATEGY_STATE, 0)
        if self._settings.epsilon:
            values[m.SIZE] = client.size
        content = RecordDict({**records, m.CONFIG: values})
        if client.node_id in self._advice:
            content[m.NOTES] = self._advice[client.node_id]
        return Message(content, client.node_id, message_type, group_id=str(self.progress.round))

    def sender(self, reply: Message) -> m.Client:
        return self._by_node[reply.metadata.src_node_id]

    def _messages(
        self, operation: Operation, requests: Mapping[m.Client, Any], terms: Terms
    ) -> list[Message]:
        """A repeat needs no request."""
        common = {m.OPERATION_KEY: operation.key}
        if terms.group or terms.plan or terms.compressed:
            common[m.TERMS] = terms.model_dump_json(exclude_defaults=True)
        split = {c.name: ({}, {}) if terms.repeats else encode(r) for c, r in requests.items()}
        if terms.compressed and not terms.repeats:
            changes = self.replicas.compressed({name: own[0] for name, own in split.items()})
            for name, (arrays, *versions) in changes.items():
                split[name] = arrays, split[name][1] | {m.REPLICA: versions}
        encoded: dict[int, ArrayRecord] = {}  # arrays that go to many clients are copied once
        messages = []
        for client in requests:
            arrays, numbers = split[client.name]
            encoded |= {id(a): m.to_record(a) for a in arrays.values() if id(a) not in encoded}
            records = {name: encoded[id(each)] for name, each in arrays.items()}
            messages.append(self.request(client, operation.message_type, records, numbers | common))
        return messages

    def _sound(
        self,
        grid: Grid,
        messages: Sequence[Message],
        read: Callable[[int, Message], Result],
        *,
        is_needed: bool = True,
    ) -> Iterator[tuple[m.Client, Message, Result]]:
        """Yield what `read` makes of each reply and its position. Unless it raises, that is.

        A client that fails is left out of the round, if its reply `is_needed`.
        """
        replies = exchange(grid, messages, self._settings.timeout)
        for position, (message, reply) in enumerate(replies):
            client = self._by_node[message.metadata.dst_node_id]
            self.bytes += m.payload_bytes(message)
            try:
                reply = self._answered(client, reply)
                size = m.payload_bytes(reply)
                result = read(position, reply)
            except UnsoundReplyError as fault:
                if is_needed:
                    self.diverged |= isinstance(fault, NonFiniteError)
                    self.lost.append(client.name)
                    self.replicas.forget(client.name)
                    self._leave_out(client, str(fault))
                continue
            self.bytes += size
            yield client, reply, result

    def _leave_out(self, client: m.Client, reason: str) -> None:
        self.absent[client.name] = reason
        emit(ClientAbsent(client=client.name, reason=reason, round=self.progress.round))

    def _accept(self, client: m.Client, stores: frozenset[str]) -> None:
        for store in stores:
            self.saved.setdefault(client.name, {})[store] = self.progress.round

    def _answered(self, client: m.Client, reply: Message | None) -> Message:
        if reply is None:
            raise UnsoundReplyError(f"sent no reply within {self._settings.timeout:g} s")
        if reply.has_error() and client.facts.deployed:  # one site must not end everyone's run
            if reply.error.code == m.REFUSED:
                self.refusing.add(client.name)
            raise UnsoundReplyError(m.absence_reason(reply))
        if reply.has_error():
            raise client_failure(client.name, reply)
        if m.FAULT in reply.content:
            kind, reason = FAULTS.get(str(m.read_values(reply, m.FAULT).get(m.FAULT)), WITHHELD)
            raise kind(reason)
        return reply


def stores_in(reply: Message) -> frozenset[str]:
    """Those to which the client has just written."""
    return m.STORES.intersection(reply.content.get(m.SAVED, ()))


def client_failure(name: str, reply: Message) -> RunError:
    """Name the cause in one line. The client's whole traceback goes to the debug log."""
    reason = reply.error.reason or "no reason given"
    log.debug("%s failed:\n%s", name, reason)
    lines = reason.strip().splitlines()
    # Our ClientApp puts the cause first, and Python's own tracebacks put it last.
    return RunError(f"{name} failed: {lines[0 if reply.error.code == m.RAISED else -1]}")
