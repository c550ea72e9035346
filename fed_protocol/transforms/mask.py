"""A whole reply as one masked vector: its arrays, its single numbers and the method's summary."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fed_protocol.operations import UnsoundReplyError, fields_of, wire_name
from fed_protocol.secure_aggregation.fixed_point import from_words, to_words
from fed_protocol.secure_aggregation.masks import SEALED_BYTES, apply_masks
from fed_protocol.transforms.base import Payload, Sender, Transform
from noisy_learning.arrays import Arrays

MASKED = "masked"  # the one field that is left
WORDS, SEALED, SEEDS = "words", "sealed", "seeds"


class Mask(Transform):
    """A summary's arrays are summed. Its single numbers become means, weighted by size."""

    def applies(self) -> bool:
        return bool(self.exchange.terms.group)

    def at_client(self, payload: Payload, sender: Sender) -> Payload:
        assert sender.join is not None
        member, seed = sender.join(payload)
        terms = self.exchange.terms
        factor = terms.factors[member.position]
        parts = [(array, factor) for _, _, array in _in_order(payload.arrays)]
        parts += [(np.array(payload.numbers.get(name, 0.0)), factor) for name in self._numbers()]
        for name, spec in sorted(self.exchange.summary_spec.items()):
            value, is_sent = (
                payload.summary.get(name, np.zeros(spec.shape)),
                name in payload.summary,
            )
            if is_sent and not spec.admits(value):
                raise UnsoundReplyError
            weight = sender.size * is_sent
            parts += [(value, 1 if spec.shape else weight), (np.array(weight), 1)]
        words = to_words(parts, len(terms.group))
        member.mask(words, seed)
        return Payload({MASKED: {WORDS: words, SEALED: member.sealed(seed)}})

    def on_the_wire(self, expected: Mapping[str, Arrays]) -> Arrays:
        """Arrays of the shapes and types that `at_client` gives."""
        words = sum(array.size for _, _, array in _in_order(expected)) + len(self._numbers()) + 1
        words += sum(math.prod(spec.shape) + 1 for spec in self.exchange.summary_spec.values())
        sealed = np.empty((len(self.exchange.terms.group), SEALED_BYTES), np.uint8)
        return {WORDS: np.empty(words, np.uint64), SEALED: sealed}

    def at_server(self, payload: Payload, expected: Mapping[str, Arrays]) -> Payload:
        """`payload` has the group's summed words, and the seeds of its members' own masks."""
        words, seeds = (payload.arrays[MASKED][name] for name in (WORDS, SEEDS))
        apply_masks(words, [], [seed.tobytes() for seed in seeds])
        values, end = from_words(words), 0

        def take(shape: tuple[int, ...] = ()) -> NDArray[np.float64]:
            nonlocal end
            return values[end : (end := end + math.prod(shape))].reshape(shape)

        arrays: dict[str, Arrays] = {}
        for field, name, like in _in_order(expected):
            arrays.setdefault(field, {})[name] = take(like.shape)
        numbers, summary = {name: float(take()) for name in self._numbers()}, {}
        for name, spec in sorted(self.exchange.summary_spec.items()):
            total, weight = take(spec.shape), take()
            if weight:
                mean_or_sum = total if spec.shape else total / weight
                summary[name] = np.array(mean_or_sum, spec.dtype if spec.shape else float)
        return Payload(arrays, numbers, summary)

    def _numbers(self) -> list[str]:
        reply: type = self.exchange.operation.Reply
        fields = fields_of(reply)
        return [wire_name(name) for name, kind in fields.items() if kind is not dict]


def _in_order(fields: Mapping[str, Arrays]) -> Iterator[tuple[str, str, NDArray[Any]]]:
    for field in sorted(fields):
        for name in sorted(fields[field]):
            yield field, name, fields[field][name]
