"""One round's exchanges and its books: who took part, who did not, and what it cost."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, RecordDict
from flwr.serverapp import Grid

from fed_protocol import messages as m
from fed_protocol.job import Job
from fed_protocol.operations import (
    NonFiniteError,
    Operation,
    Train,
    UnsoundReplyError,
    decode,
    encode,
)
from fed_protocol.transforms import chain
from fed_protocol.transport.exchange import exchange
from fed_protocol.transport.limits import REPLY_LIMIT
from fedsift_base.errors import RunError
from fedsift_base.events import ClientAbsent, emit, log
from noisy_learning.arrays import Arrays, add_weighted, mean_of
from noisy_learning.methods.base import Method, Progress
from strategies.engine.lookup import operation_of
from strategies.engine.screening import screened, screened_summary, summary_limit

Saved = dict[str, dict[str, int]]  # by client and store, the round in which it last saved state
Weight = Callable[[m.Client], Any]


@dataclass(frozen=True)
class Checkpoint:
    """All that the server knows after a round. Clients keep their own state."""

    round: int
    weights: Arrays
    carried: Arrays  # the strategy's
    memory: Arrays  # the method's
    saved: Saved | None = field(default_factory=dict)  # None if the file did not record it


class Round:
    """A strategy's way to its clients, as `self.round`.

    A client whose reply is late or unsound is left out and named, and absent for the rest of the
    round. Where a method takes `requests`, pass one `operation.Request` for all clients that are
    present, or a dictionary from `Client` to its own.

    Attributes:
        clients: Those who were sampled for this round, in client order.
        sizes: The sample count of every client in the run, sampled or not, by name.
        absent: Why each of the others takes no part, by name.
        progress: The round's number, and how many were planned.
    """

    def __init__(
        self,
        job: Job,
        method: Method | None,  # None if no advice goes with the requests
        grid: Grid,
        before: Checkpoint,
        clients: Sequence[m.Client],
        absent: dict[str, str],
        sizes: Mapping[str, int],
    ) -> None:
        self.progress = Progress(before.round + 1, job.horizon)
        self.grid = grid
        self.clients = list(clients)
        self.sizes = sizes
        self.absent = absent
        self.lost: list[str] = []  # the absent who were asked
        self.diverged = False
        self.memory = before.memory  # the method's, at the server
        self.saved = {name: dict(own) for name, own in (before.saved or {}).items()}
        self.summaries: dict[str, Arrays] = {}
        self.reports: dict[str, float] = {}  # the strategy's own numbers, for metrics.jsonl
        self.samples = 0
        self.bytes = 0
        self._loss_sum = 0.0
        self._settings = job.settings
        self._job = job.model_dump_json()
        self._by_node = {client.node_id: client for client in clients}
        self._summary_spec = method.summary_spec() if method else {}
        self._summary_limit = summary_limit(self._summary_spec)
        advice = {c.node_id: method.advice(c.name, self.memory) for c in clients} if method else {}
        self._advice = {node: m.to_notes(arrays) for node, arrays in advice.items() if arrays}

    @property
    def present(self) -> list[m.Client]:
        """The sampled clients that have not dropped out so far."""
        return [client for client in self.clients if client.name not in self.absent]

    @property
    def train_loss(self) -> float:
        return self._loss_sum / max(self.samples, 1)

    def ask(self, operation: Operation, requests: Any) -> dict[m.Client, Any]:
        """Return each sound `operation.Reply` by client, in client order."""
        if operation.summed:
            raise TypeError(f"Replies to {operation.name} are only summed. Use total or mean.")
        replies = dict(self._replies(operation, requests))
        return {client: replies[client] for client in self.clients if client in replies}

    def total(self, operation: Operation, requests: Any, weight: Weight | None = None) -> Any:
        """Return the sum of the sound replies as one `operation.Reply`, or None without any.

        They are added as they come, in a fixed order, so only one is in memory at a time.

        Args:
            weight: Gives the factor of a client's reply; 1 by default. Sums are in float64,
                unless the factor is a plain `int`.
        """
        return self._summed(operation, requests, weight or (lambda _: np.float64(1)))[0]

    def mean(self, operation: Operation, requests: Any, weight: Weight | None = None) -> Any:
        """Like `total`, divided by the sum of the weights, which are the sizes by default."""
        total, count = self._summed(operation, requests, weight or (lambda c: np.float64(c.size)))
        if not count:
            return None
        means: dict[str, Any] = {
            name: mean_of(value, count) if isinstance(value, dict) else value / count
            for name, value in vars(total).items()
            if value is not None
        }
        return replace(total, **means)

    def count(self, samples: int, loss: float) -> None:
        """Record samples that went into the model, and their mean loss. `Train` counts itself."""
        self.samples += samples
        self._loss_sum += samples * loss

    def request(
        self,
        client: m.Client,
        message_type: str,
        records: Mapping[str, ArrayRecord],
        config: Mapping[str, int | float | str] | None = None,
    ) -> Message:
        """Build a Flower message, for `configure_train` to return."""
        values = ConfigRecord({m.JOB: self._job, m.ROUND: self.progress.round, **(config or {})})
        values[m.STATE_ROUND] = self.saved.get(client.name, {}).get(m.STRATEGY_STATE, 0)
        content = RecordDict({**records, m.CONFIG: values})
        if client.node_id in self._advice:
            content[m.NOTES] = self._advice[client.node_id]
        return Message(content, client.node_id, message_type, group_id=str(self.progress.round))

    def sender(self, reply: Message) -> m.Client:
        return self._by_node[reply.metadata.src_node_id]

    def send(self, grid: Grid, requests: Sequence[Message]) -> Iterator[Message]:
        """Yield the sound replies to Flower messages, in order."""
        asked = []
        for message in requests:
            operation = operation_of(message, self._settings.strategy)
            asked.append((message, operation, decode(operation.Request, message, m.CONFIG)))
        return (reply for _, reply, _ in self._exchange(grid, asked))

    def _summed(self, operation: Operation, requests: Any, weight: Weight) -> tuple[Any, Any]:
        sums: dict[str, Any] = {}
        weights = []
        for client, reply in self._replies(operation, requests):
            weights.append(factor := weight(client))
            for name, value in vars(reply).items():
                if isinstance(value, dict):
                    add_weighted(sums.setdefault(name, {}), value, factor)
                elif value is not None:
                    sums[name] = sums.get(name, 0) + value * float(factor)
        return (operation.Reply(**sums) if weights else None), sum(weights)

    def _replies(self, operation: Operation, requests: Any) -> Iterator[tuple[m.Client, Any]]:
        if not isinstance(requests, Mapping):
            # The largest go first, so that no worker is left with a long job at the end.
            requests = dict.fromkeys(sorted(self.present, key=lambda c: -c.size), requests)
        encoded: dict[int, ArrayRecord] = {}  # arrays that go to many clients are copied once
        asked = []
        for client, request in requests.items():
            arrays, numbers = encode(request)
            encoded |= {id(a): m.to_record(a) for a in arrays.values() if id(a) not in encoded}
            records = {name: encoded[id(each)] for name, each in arrays.items()}
            numbers[m.OPERATION_KEY] = operation.key
            message = self.request(client, operation.message_type, records, numbers)
            asked.append((message, operation, request))
        return ((client, typed) for client, _, typed in self._exchange(self.grid, asked))

    def _exchange(
        self, grid: Grid, asked: Sequence[tuple[Message, Operation, Any]]
    ) -> Iterator[tuple[m.Client, Message, Any]]:
        checks = []
        for message, operation, request in asked:
            expected = operation.expected(request)
            declared = sum(map(m.encoded_bytes, expected.values()))
            limit = max(declared, m.payload_bytes(message)) + self._summary_limit
            m.read_values(message)[REPLY_LIMIT] = limit
            checks.append((operation, expected, limit, chain(self._settings, operation)))
        replies = exchange(grid, [message for message, _, _ in asked], self._settings.timeout)
        for (message, reply), check in zip(replies, checks, strict=True):
            client = self._by_node[message.metadata.dst_node_id]
            self.bytes += m.payload_bytes(message)
            try:
                reply = self._answered(client, reply)
                size = m.payload_bytes(reply)
                typed = screened(reply, *check)
                summary = screened_summary(reply, self._summary_spec)
            except UnsoundReplyError as fault:
                self.diverged |= isinstance(fault, NonFiniteError)
                self.absent[client.name] = str(fault)
                self.lost.append(client.name)
                emit(ClientAbsent(client=client.name, reason=str(fault), round=self.progress.round))
                continue
            self.bytes += size
            if summary:
                self.summaries[client.name] = summary
            for store in m.STORES.intersection(reply.content.get(m.SAVED, ())):
                self.saved.setdefault(client.name, {})[store] = self.progress.round
            if isinstance(check[0], Train):
                self.count(client.size * self._settings.local_epochs, typed.loss)
            yield client, reply, typed

    def _answered(self, client: m.Client, reply: Message | None) -> Message:
        if reply is None:
            raise UnsoundReplyError(f"sent no reply within {self._settings.timeout:g} s")
        if reply.has_error() and client.facts.deployed:  # one site must not end everyone's run
            raise UnsoundReplyError(m.absence_reason(reply))
        if reply.has_error():
            raise client_failure(client.name, reply)
        return reply


def client_failure(name: str, reply: Message) -> RunError:
    """Name the cause in one line. The client's whole traceback goes to the debug log."""
    reason = reply.error.reason or "no reason given"
    log.debug("%s failed:\n%s", name, reason)
    lines = reason.strip().splitlines()
    # Our ClientApp puts the cause first, and Python's own tracebacks put it last.
    return RunError(f"{name} failed: {lines[0 if reply.error.code == m.RAISED else -1]}")
