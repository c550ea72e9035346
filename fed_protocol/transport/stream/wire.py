"""A message as bytes: a JSON header, then its arrays and byte strings. Nothing is unpickled."""

import json
import struct
from dataclasses import dataclass
from typing import Any

from flwr.app import Array, ArrayRecord, ConfigRecord, Error, Message, MetricRecord, RecordDict

HEADER_LENGTH = struct.Struct("<I")


class WireError(ValueError):
    """The other end broke the protocol. The text says what it did."""


@dataclass(frozen=True)
class Envelope:
    """What travels. Who sent it is known from the connection, so no sender can claim another's."""

    request_id: str
    message_type: str
    group_id: str
    body: RecordDict | Error


def encode(request_id: str, message: Message) -> list[bytes]:
    """Return parts that, joined, are the envelope. The arrays are not copied."""
    blobs: list[bytes] = []

    def plain(value: Any) -> Any:
        if isinstance(value, Array):
            return [value.dtype, value.shape, value.stype, plain(value.data)]
        if isinstance(value, bytes):
            blobs.append(value)
            return {"bytes": len(value)}
        return [plain(item) for item in value] if isinstance(value, list) else value

    metadata = message.metadata
    header: dict[str, Any] = {
        "id": request_id,
        "type": metadata.message_type,
        "group": metadata.group_id,
    }
    if message.has_error():
        header["error"] = message.error.code, message.error.reason or ""
    else:
        header["records"] = [
            [key, _kind(record), {name: plain(value) for name, value in record.items()}]
            for key, record in message.content.items()
        ]
    text = json.dumps(header).encode()
    return [HEADER_LENGTH.pack(len(text)), text, *blobs]


def decode(data: memoryview) -> Envelope:
    try:
        return _decode(data)
    except Exception as error:  # whatever the bytes make the parser raise
        raise WireError("sent an unreadable message") from error


def _kind(record: object) -> str:
    if isinstance(record, ArrayRecord):
        return "arrays"
    return "metrics" if isinstance(record, MetricRecord) else "config"


def _decode(data: memoryview) -> Envelope:
    position = HEADER_LENGTH.size

    def take(count: int) -> bytes:
        nonlocal position
        if not 0 <= count <= len(data) - position:
            raise ValueError("cut short")
        position += count
        return bytes(data[position - count : position])

    def restored(value: Any) -> Any:
        if isinstance(value, dict):
            return take(value["bytes"])
        return [restored(item) for item in value] if isinstance(value, list) else value

    def record(kind: str, items: dict[str, Any]) -> ArrayRecord | MetricRecord | ConfigRecord:
        values = {name: restored(value) for name, value in items.items()}
        if kind != "arrays":
            return MetricRecord(values) if kind == "metrics" else ConfigRecord(values)
        arrays = ArrayRecord()
        for name, (dtype, shape, stype, content) in values.items():
            arrays[name] = Array(dtype, tuple(shape), stype, content)
        return arrays

    header = json.loads(take(HEADER_LENGTH.unpack_from(data)[0]))
    body: RecordDict | Error
    if "error" in header:
        body = Error(int(header["error"][0]), str(header["error"][1]))
    else:
        body = RecordDict({key: record(kind, items) for key, kind, items in header["records"]})
    if position != len(data):
        raise ValueError("bytes are left over")
    return Envelope(str(header["id"]), str(header["type"]), str(header["group"]), body)
