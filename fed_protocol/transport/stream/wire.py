"""A message as bytes: a JSON header, then its arrays and byte strings. Nothing is unpickled."""

import json
import struct
from typing import Any, NamedTuple

from flwr.app import Array, ArrayRecord, ConfigRecord, Error, Message, MetricRecord, RecordDict

HEADER_LENGTH = struct.Struct("<I")
RECORDS = ArrayRecord, MetricRecord, ConfigRecord


class WireError(ValueError):
    """The other end broke the protocol. The text says what it did."""


class Envelope(NamedTuple):
    """What is sent. The sender is known from the connection, so none can claim another's name."""

    request_id: str
    message_type: str
    group_id: str
    body: RecordDict | Error


def encode(request_id: str, message: Message) -> list[bytes]:
    """Return parts that, joined, are the envelope. The arrays are not copied."""
    blobs: list[bytes] = []

    def set_aside(value: Array | bytes) -> object:
        if isinstance(value, Array):
            return [value.dtype, value.shape, value.stype, value.data]
        blobs.append(value)
        return {"bytes": len(value)}  # the header's only kind of JSON object

    error = [message.error.code, message.error.reason or ""] if message.has_error() else None
    content = () if error else message.content.items()
    records = [[key, _kind(record), list(record.items())] for key, record in content]
    header = request_id, message.metadata.message_type, message.metadata.group_id, error, records
    text = json.dumps(header, default=set_aside).encode()
    return [HEADER_LENGTH.pack(len(text)), text, *blobs]


def decode(data: memoryview) -> Envelope:
    rest = data

    def take(count: int) -> bytes:
        nonlocal rest
        if not 0 <= count <= len(rest):
            raise ValueError("cut short")
        taken, rest = rest[:count], rest[count:]
        return bytes(taken)

    try:
        text = take(*HEADER_LENGTH.unpack(take(HEADER_LENGTH.size)))
        *names, error, records = json.loads(text, object_hook=lambda blob: take(blob["bytes"]))
        if rest:
            raise ValueError("bytes are left over")
        request_id, message_type, group_id = map(str, names)
        content = RecordDict({key: _record(kind, items) for key, kind, items in records})
        body = Error(int(error[0]), str(error[1])) if error else content
    except Exception as cause:  # whatever the bytes make the parser raise
        raise WireError("sent an unreadable message") from cause
    return Envelope(request_id, message_type, group_id, body)


def _kind(record: object) -> str:
    return next(kind.__name__ for kind in RECORDS if isinstance(record, kind))


def _record(kind: str, items: Any) -> ArrayRecord | MetricRecord | ConfigRecord:
    if kind != ArrayRecord.__name__:
        return (MetricRecord if kind == MetricRecord.__name__ else ConfigRecord)(dict(items))
    arrays = ArrayRecord()
    for name, (dtype, shape, stype, content) in items:
        arrays[name] = Array(dtype, tuple(shape), stype, content)
    return arrays
