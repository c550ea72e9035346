"""A strategy's way to its clients: single replies, or their sum."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from flwr.app import Message
from flwr.serverapp import Grid

from fed_protocol import messages as m
from fed_protocol.job import Job
from fed_protocol.operations import Operation, Prepare, Train, decode, encode, fields_of, wire_name
from fed_protocol.terms import Terms
from fed_protocol.transforms import chain
from fed_protocol.transforms.base import Exchange
from fed_protocol.transforms.noise import summed_deviation
from fed_protocol.transport.limits import REPLY_LIMIT
from fedsift_base.errors import RunError
from noisy_learning.arrays import Arrays, add_weighted, mean_of
from noisy_learning.methods.base import Method
from strategies.engine.exchanges import Checkpoint as Checkpoint
from strategies.engine.exchanges import stores_in
from strategies.engine.lookup import operation_of
from strategies.engine.protection import Protection
from strategies.engine.screening import screened, screened_summary, summary_limit
from strategies.engine.secure_sums import SecureSums

Weight = Callable[[m.Client], Any]

GROUP = "all clients"  # whose summary it is, under secure aggregation


class Round(SecureSums):
    """A strategy's way to its clients, as `self.round`.

    A client whose reply is late or unsound is left out and named, and absent for the rest of the
    round. Where a method takes `requests`, pass one `operation.Request` for all clients that are
    present, or a dictionary from `Client` to its own.

    Attributes:
        clients: Those who were sampled for this round, in client order.
        sizes: The sample count of every client in the run, sampled or not, by name.
        absent: Why each of the others takes no part, by name.
        progress: The round's number, and how many were planned.
        noise: Under `epsilon`, the deviation of the noise in each number of the last `total`.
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
        protection: Protection | None = None,
    ) -> None:
        super().__init__(job, method, grid, before, clients, absent)
        self.sizes = sizes
        self.summaries: dict[str, Arrays] = {}
        self.reports: dict[str, float] = {}  # the strategy's own numbers, for metrics.jsonl
        self.samples = 0
        self.noise = 0.0
        self._loss_sum = 0.0
        self._protection = protection or Protection(job)
        self._summary_spec = method.summary_spec() if method else {}
        self._summary_limit = summary_limit(self._summary_spec)

    @property
    def train_loss(self) -> float:
        return self._loss_sum / max(self.samples, 1)

    def ask(self, operation: Operation, requests: Any) -> dict[m.Client, Any]:
        """Return each sound `operation.Reply` by client, in client order."""
        if operation.summed:
            raise TypeError(f"Replies to {operation.name} are only summed. Use total or mean.")
        replies = dict(self._replies(operation, self._by_client(requests)))
        return {client: replies[client] for client in self.clients if client in replies}

    def total(self, operation: Operation, requests: Any, weight: Weight | None = None) -> Any:
        """Return the sum of the sound replies as one `operation.Reply`, or None without any.

        They are added as they come, in a fixed order, so only one is in memory at a time. Under
        secure aggregation, a RunError says if too few clients are left.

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

    def send(self, grid: Grid, requests: Sequence[Message]) -> Iterator[Message]:
        """Yield the sound replies to Flower messages, in order."""
        asked = []
        for message in requests:
            operation = operation_of(message, self._settings.strategy)
            client = self._by_node[message.metadata.dst_node_id]
            if (terms := self._protection.terms(operation, [client])).plan:
                m.read_values(message)[m.TERMS] = terms.model_dump_json()
            asked.append((message, operation, decode(operation.Request, message, m.CONFIG), terms))
        return (reply for _, reply, _ in self._screened(grid, asked))

    def _by_client(self, requests: Any) -> Mapping[m.Client, Any]:
        if isinstance(requests, Mapping):
            return requests
        # The largest go first, so that no worker is left with a long job at the end.
        return dict.fromkeys(sorted(self.present, key=lambda c: -c.size), requests)

    def _summed(self, operation: Operation, requests: Any, weight: Weight) -> tuple[Any, Any]:
        requests, masked = self._by_client(requests), self._settings.secure_aggregation
        summed = self._summed_masked if masked and requests else self._summed_plain
        sums, weights = summed(operation, requests, weight)
        if weights and operation.noised and self._settings.epsilon:
            multiplier = self._protection.plan[operation.name].noise_multiplier
            self.noise = summed_deviation(multiplier, len(weights), masked=masked)
        return (operation.Reply(**sums) if weights else None), sum(weights)

    def _summed_plain(
        self, operation: Operation, requests: Mapping[m.Client, Any], weight: Weight
    ) -> tuple[dict[str, Any], list[Any]]:
        sums: dict[str, Any] = {}
        weights = []
        for client, reply in self._replies(operation, requests):
            weights.append(factor := weight(client))
            for name, value in vars(reply).items():
                if isinstance(value, dict):
                    add_weighted(sums.setdefault(name, {}), value, factor)
                elif value is not None:
                    sums[name] = sums.get(name, 0) + value * float(factor)
        return sums, weights

    def _summed_masked(
        self, operation: Operation, requests: Mapping[m.Client, Any], weight: Weight
    ) -> tuple[dict[str, Any], list[Any]]:
        by_client = {client: weight(client) for client in requests}
        has_summary = operation.whole_shard and not self._settings.epsilon
        spec = self._summary_spec if has_summary else {}
        total, group = self._secure_sum(operation, requests, by_client, spec)
        fields, weights = total.arrays | total.numbers, [by_client[client] for client in group]
        if total.summary:
            self.summaries[GROUP] = total.summary
        if isinstance(operation, Train):
            samples = sum(client.size for client in group) * self._settings.local_epochs
            self.count(samples, total.numbers["loss"] / float(sum(weights)))
        reply: type = operation.Reply
        return {n: fields.get(wire_name(n), {}) for n in fields_of(reply)}, weights

    def _replies(
        self, operation: Operation, requests: Mapping[m.Client, Any]
    ) -> Iterator[tuple[m.Client, Any]]:
        terms = self._terms(operation, requests)
        messages = self._messages(operation, requests, terms)
        asked = [(a, operation, b, terms) for a, b in zip(messages, requests.values(), strict=True)]
        return ((client, typed) for client, _, typed in self._screened(self.grid, asked))

    def _screened(
        self, grid: Grid, asked: Sequence[tuple[Message, Operation, Any, Terms]]
    ) -> Iterator[tuple[m.Client, Message, Any]]:
        checks = []
        for message, operation, request, terms in asked:
            if self._settings.secure_aggregation and type(operation) is not Prepare:
                raise RunError(
                    f"Under --secure-aggregation there are no single replies to {operation.name}. "
                    "The strategy must use total or mean."
                )
            expected = operation.expected(request)
            declared = sum(map(m.encoded_bytes, expected.values()))
            limit = max(declared, m.payload_bytes(message)) + self._summary_limit
            m.read_values(message)[REPLY_LIMIT] = limit
            fields = encode(request)[0] if terms.compressed else {}
            links = chain(Exchange(self._job, operation, terms, request=fields))
            checks.append((operation, expected, limit, links))

        def read(position: int, reply: Message) -> tuple[Operation, Any, Arrays]:
            typed = screened(reply, *checks[position])
            return checks[position][0], typed, screened_summary(reply, self._summary_spec)

        replies = self._sound(grid, [message for message, *_ in asked], read)
        for client, reply, (operation, typed, summary) in replies:
            if summary:
                self.summaries[client.name] = summary
            self._accept(client, stores_in(reply))
            if isinstance(operation, Train):
                self.count(client.size * self._settings.local_epochs, typed.loss)
            yield client, reply, typed
