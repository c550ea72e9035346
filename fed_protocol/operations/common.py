"""The operations that any strategy's run may use."""

from dataclasses import dataclass
from typing import Any

from fed_protocol import messages as m
from fed_protocol.operations.base import Operation, UnsoundReplyError
from fed_protocol.operations.client import LocalClient
from noisy_learning.arrays import Arrays


@dataclass
class Model:
    arrays: Arrays


class Train(Operation):
    """Local epochs from the request's `arrays`. The round counts its samples and its loss.

    To send more, subclass it, and its `Request` or `Reply`.

    Example:
        mean = self.round.mean(Train(), Train.Request(weights))
    """

    name, message_type = "train", m.TRAIN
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
