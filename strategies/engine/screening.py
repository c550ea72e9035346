"""What a reply must be like before it may touch the model."""

from sys import float_info

import numpy as np
from flwr.app import ArrayRecord, Message, MetricRecord
from safetensors import SafetensorError

from fed_protocol import messages as m
from fed_protocol.transport.limits import content_bytes, max_reply_bytes


def fault_in(request: Message, reply: Message) -> str | None:
    """Return why the reply must be left out, or None if it is sound."""
    if content_bytes(reply) > max_reply_bytes(request):
        return "sent an oversized reply"
    if request.metadata.message_type == m.EVALUATE and not _has_sound_score(reply):
        return "sent an impossible score"
    expected = _expected_records(request)
    for key, like in expected.items():
        record, template = reply.content.get(key), request.content[like]
        assert isinstance(template, ArrayRecord)
        try:
            arrays = m.from_record(record) if isinstance(record, ArrayRecord) else None
        except Exception:  # whatever a forged header makes numpy raise
            arrays = None
        if arrays is None or not isinstance(record, ArrayRecord):
            return "sent no readable model"
        found = {name: (array.dtype.name, array.shape) for name, array in arrays.items()}
        # The record may be handed on as it is, so what it claims to hold must be right too.
        if not found == _layout(record) == _layout(template):
            return "sent arrays of the wrong shape or type"
        if not all(np.isfinite(array).all() for array in arrays.values()):
            return "sent NaN or infinite values"
    if expected and not _has_sound_metrics(reply):
        return "sent a NaN or infinite loss, or none"
    try:
        notes = m.read_notes(reply)
    except (SafetensorError, KeyError, TypeError, ValueError):
        return "sent an unreadable summary"
    if not all(np.isfinite(array).all() for array in notes.values()):
        return "sent a summary with NaN or infinite values"
    return None


def _layout(record: ArrayRecord) -> dict[str, tuple[str, tuple[int, ...]]]:
    return {name: (array.dtype, tuple(array.shape)) for name, array in record.items()}


def _expected_records(request: Message) -> dict[str, str]:
    """Map each record that the reply must hold to the request's record that it must resemble."""
    kind = request.metadata.message_type
    if kind == m.TRAIN:
        return {m.ARRAYS: m.ARRAYS}
    if kind == m.HANDOFF and m.CARRIED in request.content:
        return {m.ARRAYS: m.ARRAYS, m.CARRIED: m.CARRIED}
    return {m.SLOPE: m.ARRAYS} if kind in (m.GRADIENT, m.HANDOFF) else {}


def _has_sound_score(reply: Message) -> bool:
    metrics = reply.content.get(m.METRICS)
    if not isinstance(metrics, MetricRecord):
        return False
    accuracy, loss = metrics.get(m.ACCURACY), metrics.get(m.LOSS)
    return isinstance(accuracy, float) and 0 <= accuracy <= 1 and isinstance(loss, float)


def _has_sound_metrics(reply: Message) -> bool:
    metrics = reply.content.get(m.METRICS)
    if not isinstance(metrics, MetricRecord):
        return False
    loss = metrics.get(m.LOSS)
    return isinstance(loss, float | int) and abs(loss) <= float_info.max and m.EXAMPLES in metrics
