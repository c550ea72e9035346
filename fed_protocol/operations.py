"""Client operations: their declaration, their form on the wire, and those that any run uses."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from types import UnionType
from typing import Any, ClassVar, get_args, get_origin, get_type_hints

from flwr.app import Message

from fed_protocol import messages as m
from fed_protocol.local_client import LocalClient
from noisy_learning.arrays import Arrays

SHARD, HELD_OUT = "shard", "held-out"


class UnsoundReplyError(Exception):
    """Its text finishes a sentence that starts with the client's name."""


class NonFiniteError(UnsoundReplyError):
    """What diverging training looks like."""


class Operation(ABC):
    """One thing that a strategy asks of a client.

    The screening of replies, their size limit, the byte counts and the client's policy all follow
    from this declaration. List an instance in the strategy's `operations`.

    Attributes:
        name: What client.toml's `refuse-operations` calls it. That also refuses its subclasses.
        discloses: What a reply tells the server, in a sentence for a privacy officer.
        summed: Whether the strategy may see only the sum of the replies, and no single one.
            Only then can they be masked.
        noised: Whether a reply is float arrays that, all together, move by an L2 norm of at most 1
            if one sample is added or removed. Under `epsilon` they get noise.
        whole_shard: If False, a request has `start` and `count` fields that name a chunk, and the
            client's `allow-gradients` and `min-chunk` apply.
        Request: A dataclass whose fields are `Arrays`, `int` or `float`.
        Reply: Likewise.

    Example:
        class CountLabels(Operation):
            name, summed, discloses = "count-labels", True, "Its number of labels in each class"

            @dataclass
            class Request:
                classes: int

            @dataclass
            class Reply:
                counts: Arrays

            def run(self, client, request):
                counts = client.samples.labels.bincount(minlength=request.classes)
                return self.Reply({"labels": counts.cpu().numpy()})

            def expected(self, request):
                return {"counts": {"labels": np.empty(request.classes, np.int64)}}
    """

    name: ClassVar[str]
    discloses: ClassVar[str]
    summed: bool = False
    noised: ClassVar[bool] = False
    whole_shard: ClassVar[bool] = True
    only_trains: ClassVar[bool] = False  # it sends only what `client.train` returns
    Request: ClassVar[type[Any]]
    Reply: ClassVar[type[Any]]
    message_type: ClassVar[str] = m.OPERATION

    def __init_subclass__(cls) -> None:
        cls.only_trains = vars(cls).get("only_trains", False)  # a variant may send more

    def __init__(self, *, summed: bool = False) -> None:
        self.summed = summed or self.summed

    @abstractmethod
    def run(self, client: LocalClient, request: Any) -> Any:
        """Return the `Reply`. This runs at the client, where the request's arrays are read-only."""

    def expected(self, request: Any) -> Mapping[str, Arrays]:
        """Return, for each `Arrays` field of the reply, arrays of the right shapes and types.

        By default each is laid out like the request's field `arrays`.
        """
        return dict.fromkeys(array_fields(self.Reply), request.arrays)

    def check(self, reply: Any) -> None:
        """Raise UnsoundReplyError if a single number in the reply is impossible."""
        for name, value in vars(reply).items():
            if isinstance(value, float) and not math.isfinite(value):
                raise NonFiniteError(f"sent a NaN or infinite {name}")

    def unchanging(self, request: Any) -> str:
        """Return "shard" or "held-out" if a reply has a sum over that which would come again.

        Secure aggregation opens no such sum for two groups that differ by only a few clients.
        """
        return ""

    @property
    def is_compressed(self) -> bool:
        """Scores and final models stay exact."""
        return self.message_type in (m.TRAIN, m.GRADIENT)

    @property
    def is_private(self) -> bool:
        return self.noised or self.only_trains

    @property
    def key(self) -> str:
        return f"{type(self).__module__}:{type(self).__qualname__}"

    def is_among(self, names: tuple[str, ...]) -> bool:
        return any(vars(kind).get("name") in names for kind in type(self).__mro__)


def wire_name(field: str) -> str:
    return field.replace("_", "-")


@cache
def fields_of(kind: type) -> dict[str, type]:
    """Say which of `dict`, `int` and `float` each field of a request or reply is."""
    fields = {}
    for name, hint in get_type_hints(kind).items():
        given = get_args(hint)[0] if isinstance(hint, UnionType) else hint
        fields[name] = get_origin(given) or given
        if fields[name] not in (dict, int, float):
            raise TypeError(f"{kind.__qualname__}.{name} must be Arrays, int or float.")
    return fields


def array_fields(kind: type) -> list[str]:
    return [name for name, each in fields_of(kind).items() if each is dict]


def encode(value: Any) -> tuple[dict[str, Arrays], dict[str, Any]]:
    """Split a request or reply into its arrays and its single numbers, by their wire names."""
    arrays, numbers = {}, {}
    for name, kind in fields_of(value.__class__).items():
        if (item := getattr(value, name)) is not None and kind is not dict:
            numbers[wire_name(name)] = kind(item)
        elif item:
            arrays[wire_name(name)] = item
    return arrays, numbers


def decode(
    kind: type, message: Message, numbers_under: str, arrays: Mapping[str, Arrays] | None = None
) -> Any:
    """`arrays` take the place of the message's own."""
    content, values = message.content, dict[str, Any]()
    numbers: Any = content.get(numbers_under, {})
    for name, each in fields_of(kind).items():
        if each is dict and wire_name(name) in content:
            key = wire_name(name)
            values[name] = arrays[key] if arrays else m.read_arrays(message, key)
        elif each is not dict and wire_name(name) in numbers:
            values[name] = each(numbers[wire_name(name)])
    return kind(**values)


@dataclass
class Model:
    arrays: Arrays


class Train(Operation):
    """Local epochs from the request's `arrays`. The round counts its samples and its loss.

    To send more, subclass it, and its `Request` or `Reply`.

    Example:
        mean = self.round.mean(Train(), Train.Request(weights))
    """

    name, message_type, only_trains = "train", m.TRAIN, True
    discloses = "Its model after its local epochs, its sample count and its mean loss"

    @dataclass
    class Request:
        arrays: Arrays

    @dataclass
    class Reply:
        arrays: Arrays
        loss: float
        num_examples: int

    def run(self, client: LocalClient, request: Any) -> Reply:
        return self.Reply(*client.train(request.arrays), len(client.samples))


class Prepare(Operation):
    name, message_type = "prepare", m.PREPARE
    discloses = "Nothing"
    Request = Model

    @dataclass
    class Reply:
        pass

    def run(self, client: LocalClient, request: Model) -> Reply:
        client.prepare(request.arrays)
        return self.Reply()


class Summarise(Operation):
    name, message_type = "summarise", m.SUMMARISE
    discloses = "The method's summary"
    summed = True
    Request, Reply = Model, Prepare.Reply

    def run(self, client: LocalClient, request: Model) -> Prepare.Reply:
        client.summarise(request.arrays)
        return Prepare.Reply()


class Evaluate(Operation):
    name, message_type = "evaluate", m.EVALUATE
    discloses = "The size of its held-out part, and the accuracy and mean loss on it"
    summed = True
    Request = Model

    @dataclass
    class Reply:
        num_examples: int
        accuracy: float
        loss: float

    def run(self, client: LocalClient, request: Model) -> Reply:
        return self.Reply(*client.score(request.arrays))

    def check(self, reply: Reply) -> None:
        if not 0 <= reply.accuracy <= 1:  # a finite model's loss may still overflow
            raise UnsoundReplyError("sent an impossible score")


COMMON = (Train(), Prepare(), Summarise(), Evaluate())
