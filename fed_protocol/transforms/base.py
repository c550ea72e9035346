"""A link of the chain, what passes through it, and what it knows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from fed_protocol.job import Job
from fed_protocol.operations import Operation
from fed_protocol.secure_aggregation.masks import Member
from fed_protocol.terms import Terms
from noisy_learning.arrays import Arrays, ArraySpec


@dataclass(frozen=True)
class Payload:
    """A reply on its way: its fields by their wire names, and the method's summary."""

    arrays: dict[str, Arrays]
    numbers: dict[str, Any] = field(default_factory=dict)
    summary: Arrays = field(default_factory=dict)
    variance: float = 0.0  # of the noise that it holds


Join = Callable[[Payload], tuple[Member, bytes]]


@dataclass(frozen=True)
class Exchange:
    """What both halves of a link know about one request."""

    job: Job
    operation: Operation
    terms: Terms
    summary_spec: Mapping[str, ArraySpec] = field(default_factory=dict)
    request: Mapping[str, Arrays] = field(default_factory=dict)  # its arrays, by wire name


@dataclass(frozen=True)
class Sender:
    """What only the client half has.

    Attributes:
        size: By which its summary's single numbers are weighted.
        memory: What links keep at the client from one request to the next.
        join: Keeps a payload for a repeat, and returns the client's place in the group and the
            seed of its own mask.
    """

    size: int
    memory: Arrays
    join: Join | None = None


class Transform(ABC):
    """One link, with its two halves. It knows no strategy."""

    def __init__(self, exchange: Exchange) -> None:
        self.exchange = exchange

    @abstractmethod
    def applies(self) -> bool:
        """Whether this exchange's replies go through this link."""

    @abstractmethod
    def at_client(self, payload: Payload, sender: Sender) -> Payload: ...

    def at_server(self, payload: Payload, expected: Mapping[str, Arrays]) -> Payload:
        """Restore the `expected` layout: of one reply or, under secure aggregation, of the sum."""
        return payload
