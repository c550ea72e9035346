"""Which operation a message asks for. Server and client must come to the same answer."""

from collections.abc import Iterator
from dataclasses import fields
from functools import cache

from flwr.app import Message

from fed_protocol import messages as m
from fed_protocol.opening import OPENING
from fed_protocol.operations import COMMON, Operation, wire_name
from fed_protocol.score_operations import CLOSING
from fedsift_base.errors import InputError
from fedsift_base.registry import look_up
from strategies import PRIVATE_STRATEGIES, STRATEGIES


def built_in_operations(first: str = "") -> Iterator[Operation]:
    """Strategies are imported only as they are reached, the one named `first` before the rest."""
    yield from (*COMMON, *CLOSING, *OPENING)
    for name in sorted(STRATEGIES, key=lambda name: name != first):
        yield from look_up("strategy", name, STRATEGIES).operations
        if name in PRIVATE_STRATEGIES:
            yield from look_up("strategy", name, PRIVATE_STRATEGIES).operations


@cache
def built_in(key: str, first: str = "") -> Operation | None:
    return next((each for each in built_in_operations(first) if each.key == key), None)


def operation_of(message: Message, strategy: str) -> Operation:
    """A user's `strategy` is imported only for an operation of its own."""
    values = m.read_values(message)
    if key := values.get(m.OPERATION_KEY):
        return built_in(key, strategy) or _declared(key, strategy)
    # Flower's own strategies name none: take the one that uses most of what they sent.
    kind, given = message.metadata.message_type, {*message.content, *values}
    fitting = [each for each in built_in_operations() if each.message_type == kind]
    return max(fitting, key=lambda each: _fit(each, given))


def _declared(key: str, strategy: str) -> Operation:
    operations: tuple[Operation, ...] = look_up("strategy", strategy, STRATEGIES).operations
    if found := [each for each in operations if each.key == key]:
        return found[0]
    raise InputError(f"The strategy '{strategy}' must list {key} in its `operations`.")


def _fit(operation: Operation, given: set[str]) -> int:
    wanted = {wire_name(each.name) for each in fields(operation.Request)}
    return len(wanted & given) - len(wanted - given)
