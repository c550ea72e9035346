"""The chain between an operation's result and the wire. To add a link: a line in `TRANSFORMS`."""

from abc import ABC, abstractmethod

from fed_protocol.operations import Operation
from fed_protocol.settings import Settings
from fedsift_base.registry import look_up
from noisy_learning.arrays import Arrays

# In the order in which a client applies them: clip, add noise, compress, mask.
TRANSFORMS: dict[str, str] = {}


class Transform(ABC):
    """One link, with its two halves. It sees each `Arrays` field of a reply, and no strategy."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    @abstractmethod
    def applies(self, operation: Operation) -> bool:
        """Whether the run's settings ask for this link on that operation's replies."""

    @abstractmethod
    def at_client(self, arrays: Arrays) -> Arrays: ...

    @abstractmethod
    def at_server(self, arrays: Arrays) -> Arrays:
        """Restore the layout that the operation declared. Screening comes after."""


def chain(settings: Settings, operation: Operation) -> list[Transform]:
    links = (look_up("transform", name, TRANSFORMS)(settings) for name in TRANSFORMS)
    return [link for link in links if link.applies(operation)]
