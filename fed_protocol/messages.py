"""The messages' kinds and contents. Flower's own conventions hold, so its strategies work too."""

import io
import math
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Self

import numpy as np
import safetensors.numpy
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, RecordDict
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, field_validator

from fed_protocol.settings import Settings
from noisy_data.schema.task import Task
from noisy_learning.arrays import Arrays

# Message types
NODE = "query.node"
STREAM = "query.stream"  # an invitation to dial; it is answered when the stream ends
DESCRIBE = "query.describe"
FINISH = "query.finish"  # the final model, for a deployed client to keep
FROZEN = "query.frozen"  # the weights that never change, for a deployed client that lacks them
ENROL = "query.enrol"  # for a client's key in secure aggregation
UNMASK = "query.unmask"  # for the seeds that open a complete sum
TRAIN, EVALUATE = "train", "evaluate"
PREPARE, SUMMARISE = "train.prepare", "train.summarise"
GRADIENT, HANDOFF = "train.gradient", "train.handoff"
OPERATION = "train.operation"  # any other
OPERATION_TYPES = (TRAIN, EVALUATE, PREPARE, SUMMARISE, GRADIENT, HANDOFF, OPERATION)

# Records. An operation's `Arrays` fields add theirs.
ARRAYS = "arrays"  # the model
CONFIG = "config"  # a request's single values
METRICS = "metrics"  # a reply's
NOTES = "notes"  # a method's advice going down, or its summary going up
AUDIT = "audit"  # beside the final model: what a leave-one-out audit needs
CALIBRATION = "calibration"  # beside it too, as JSON
FACTS = "facts"
FAULT = "fault"  # in the place of a reply that a client withholds
NON_FINITE, TOO_LARGE, STALE = "non-finite", "too-large", "stale"
SAVED = "saved"  # the stores to which a client has just written
METHOD_STATE, STRATEGY_STATE, LINK_STATE = "method", "strategy", "compression"
STORES = frozenset((METHOD_STATE, STRATEGY_STATE, LINK_STATE))

# Keys in CONFIG
JOB = "job"
TOKEN = "token"
ROUND = "server-round"
OPERATION_KEY = "operation"
TERMS = "terms"
PRIVACY = "privacy"  # a `RunPrivacy`, before there is a job
PROBE = "probe"  # the node is asked only what kind it is
SIZE = "size"  # the client's, as the server knows it
REPLICA = "replica"  # the versions of a client's replica, before this request and after it
STATE_ROUND = "state-round"  # the last round whose strategy state the server has accepted

# Error codes, clear of Flower's. Their reasons finish a sentence that starts with a client's name.
DECLINED, NODE_LOST, RAISED = 100, 101, 102
REFUSED = 103  # by a rule of the client's, so asking again is of no use
FLOWERS_ERRORS = {
    1: "could not load the ClientApp",
    **dict.fromkeys((3, 4, 5), "lost its connection"),
    8: "crashed",
}
LONGEST_REASON = 300


class PrivacyRules(BaseModel):
    """A client's own. `epsilon` and `delta` are for all its runs together."""

    model_config = ConfigDict(
        alias_generator=lambda name: name.replace("_", "-"), validate_by_name=True, frozen=True
    )

    require_secure_aggregation: bool = Field(False, strict=True)
    min_group: int = Field(2, ge=2, strict=True)
    epsilon: float | None = Field(None, gt=0, allow_inf_nan=False, strict=True)
    delta: float = Field(1e-5, gt=0, lt=1, strict=True)


class RunPrivacy(BaseModel, frozen=True):
    """What a run offers its clients."""

    run_id: str = Field("0", pattern=r"^[0-9a-f]{1,32}$")  # it names a folder at a client
    secure_aggregation: bool = False
    min_group: int = 3
    epsilon: float = Field(0.0, ge=0, allow_inf_nan=False)
    delta: float = Field(1e-5, gt=0, lt=1)

    @classmethod
    def of(cls, settings: Settings, run_id: str) -> Self:
        offered = settings.model_dump(include=set(cls.model_fields), by_alias=False)
        return cls(run_id=run_id, **offered)


class ClientFacts(BaseModel, frozen=True):
    name: str
    size: int = Field(ge=1, le=10**9)
    task: Task
    allows_gradients: bool
    min_chunk: int = Field(ge=1)
    holdout: int = Field(0, ge=0, le=10**9)  # samples that it scores on
    deployed: bool = False
    refuses: tuple[str, ...] = ()  # operations, by name
    saved: dict[str, int] = {}  # by store, the last round of which it holds this run's state
    lacks_frozen: bool = False
    version: str = Field("", max_length=100)
    privacy: PrivacyRules = PrivacyRules()
    spent: dict[str, int] = {}  # by operation, the noised steps that it has given this run

    @field_validator("task")
    @classmethod
    def _usable(cls, task: Task) -> Task:
        fits = len(task.mean) == len(task.std) and len(task.mean) in (1, task.shape[2])
        if not (fits and all(map(math.isfinite, task.mean + task.std)) and min(task.std) > 0):
            raise ValueError("the pixel statistics cannot normalise these inputs")
        return task


class NodeFacts(BaseModel, frozen=True):
    partitions: int | None  # None unless Flower deals out the scene's shards
    has_shard: bool = False  # of its own
    client: ClientFacts | None = None  # if it has, and this was no probe


@dataclass(frozen=True)
class Client:
    """A client as the server knows it: its `name`, and its `size` in samples."""

    node_id: int
    facts: ClientFacts = field(compare=False)

    @property
    def name(self) -> str:
        return self.facts.name

    @property
    def size(self) -> int:
        return self.facts.size


def to_record(arrays: Arrays) -> ArrayRecord:
    """Encode as Flower does, in `.npy` form, without the cost of `np.save`."""
    record = ArrayRecord()
    for name, array in arrays.items():
        dtype = dtype_name(array.dtype)
        data = b"".join([_npy_header(dtype, array.shape), np.ascontiguousarray(array).data])
        record[name] = Array(dtype, array.shape, "numpy.ndarray", data)
    return record


def from_record(record: ArrayRecord) -> Arrays:
    """Decode without copying. The arrays are read-only."""
    return {name: _decode(array) for name, array in record.items()}


def read_arrays(message: Message, key: str = ARRAYS) -> Arrays:
    record = message.content[key]
    if not isinstance(record, ArrayRecord):
        raise TypeError(f"The record '{key}' holds no arrays.")
    return from_record(record)


def read_values(message: Message, key: str = CONFIG) -> Any:
    return message.content[key]


def to_notes(arrays: Arrays) -> ConfigRecord:
    # Not an ArrayRecord, because Flower's strategies accept just one of those in a reply.
    plain = {name: np.array(array, order="C") for name, array in arrays.items()}
    return ConfigRecord({NOTES: safetensors.numpy.save(plain)})


def read_notes(message: Message) -> Arrays:
    if NOTES not in message.content:
        return {}
    return dict(sorted(safetensors.numpy.load(read_values(message, NOTES)[NOTES]).items()))


def to_facts(facts: BaseModel) -> RecordDict:
    return RecordDict({FACTS: ConfigRecord({FACTS: facts.model_dump_json()})})


def read_facts(message: Message) -> str:
    return str(read_values(message, FACTS)[FACTS])


def payload_bytes(message: Message) -> int:
    """The size of a message's arrays and notes, which is nearly all of it."""
    total = 0
    for key, record in message.content.items():
        if isinstance(record, ArrayRecord):
            total += sum(len(array.data) for array in record.values())
        elif key == NOTES:
            total += record.count_bytes()
    return total


def encoded_bytes(arrays: Arrays) -> int:
    return sum(len(_npy_header(dtype_name(a.dtype), a.shape)) + a.nbytes for a in arrays.values())


@lru_cache(maxsize=64)
def dtype_name(dtype: np.dtype[Any]) -> str:
    """NumPy works the name out anew each time, which a round of many small steps feels."""
    return dtype.name


def absence_reason(reply: Message | None) -> str:
    """Why a deployed client's reply is none, in one short line whatever the client wrote."""
    if reply is None:
        return "sent no reply in time"
    reason = FLOWERS_ERRORS.get(reply.error.code) or reply.error.reason or "gave no reason"
    return "".join(c if c.isprintable() else " " for c in reason[:LONGEST_REASON]).rstrip(". ")


@lru_cache(maxsize=64)
def _npy_header(dtype: str, shape: tuple[int, ...]) -> bytes:
    header = io.BytesIO()
    fields = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(header, fields)
    return header.getvalue()


def _decode(array: Array) -> NDArray[Any]:
    header = _npy_header(array.dtype, tuple(array.shape))
    if not array.data.startswith(header):
        return array.numpy()
    return np.frombuffer(array.data, array.dtype, offset=len(header)).reshape(array.shape)
