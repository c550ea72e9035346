"""What a reply must be like before it may touch the model."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from flwr.app import Message

from fed_protocol import messages as m
from fed_protocol.operations import (
    NonFiniteError,
    Operation,
    UnsoundReplyError,
    decode,
    wire_name,
)
from fed_protocol.transforms.base import Payload, Transform
from fed_protocol.transport.limits import DEFAULT_REPLY_ALLOWANCE, content_bytes
from noisy_learning.arrays import Arrays, ArraySpec

WIDEST_NUMBER = 8  # bytes


def summary_limit(declared: Mapping[str, ArraySpec]) -> int:
    sizes = (int(np.prod(spec.shape)) for spec in declared.values())
    return DEFAULT_REPLY_ALLOWANCE + WIDEST_NUMBER * sum(sizes)


def screened(
    reply: Message,
    operation: Operation,
    expected: Mapping[str, Arrays],
    limit: int,
    links: list[Transform],
) -> Any:
    """Return the operation's `Reply`, or raise UnsoundReplyError."""
    content = reply.content
    if content_bytes(reply) > limit:
        raise UnsoundReplyError(
            f"sent an oversized reply, over {limit / 2**20:.1f} MiB (a large summary must be "
            "declared in the method's summary_spec)"
        )
    typed, on_the_wire = None, {wire_name(field): like for field, like in expected.items()}
    with suppress(Exception):  # whatever a forged header makes numpy raise
        for link in reversed(links):
            sent = {key: m.from_record(each) for key, each in content.array_records.items()}
            for key, arrays in link.at_server(Payload(sent), on_the_wire).arrays.items():
                content[key] = m.to_record(arrays)
        typed = decode(operation.Reply, reply, m.METRICS)
    if typed is None or content.array_records.keys() != on_the_wire.keys():
        raise UnsoundReplyError("sent an unreadable or incomplete reply")
    for field, like in expected.items():
        arrays, record = getattr(typed, field), content.array_records[wire_name(field)]
        # The record may be handed on as it is, so what it claims to hold must be right too.
        claimed = {name: (array.dtype, tuple(array.shape)) for name, array in record.items()}
        if not _layout(arrays) == claimed == _layout(like):
            raise UnsoundReplyError("sent arrays of the wrong shape or type")
        _check_finite(arrays.values(), "sent NaN or infinite values")
    operation.check(typed)
    return typed


def laid_out(reply: Message, key: str, like: Arrays) -> Arrays:
    """The arrays under `key`, which are all that can be checked of a masked reply."""
    arrays: Arrays = {}
    with suppress(Exception):
        arrays = m.read_arrays(reply, key)
    if _layout(arrays) != _layout(like):
        raise UnsoundReplyError("sent arrays of the wrong shape or type")
    return arrays


def screened_summary(reply: Message, declared: Mapping[str, ArraySpec]) -> Arrays:
    try:
        summary = m.read_notes(reply)
    except Exception as error:  # safetensors and numpy raise many kinds
        raise UnsoundReplyError("sent an unreadable summary") from error
    _check_finite(summary.values(), "sent a summary with NaN or infinite values")
    for name, array in summary.items():
        if not declared.get(name, ArraySpec(array.shape)).admits(array):
            raise UnsoundReplyError(f"sent a malformed summary, in {name[:40]!r}")
    return summary


def _layout(arrays: Arrays) -> dict[str, tuple[str, tuple[int, ...]]]:
    return {name: (m.dtype_name(array.dtype), array.shape) for name, array in arrays.items()}


def _check_finite(arrays: Iterable[np.ndarray], reason: str) -> None:
    if not all(np.isfinite(array).all() for array in arrays):
        raise NonFiniteError(reason)
