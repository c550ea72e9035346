"""What a client's processes tell the `fedsift serve` that started them, as lines of output."""

import os

from fedsift_base.events import Event, send

SERVED_VARIABLE = "FEDSIFT_SERVED"  # set where `serve` reads the output, and no person


class RoundAsked(Event):
    round: int


class ErrorSent(Event):
    """The client answered a request with this error, which the coordinator has too."""

    reason: str


def notify(event: Event) -> None:
    if SERVED_VARIABLE in os.environ:
        send(event)


def notify_of_round(group_id: str) -> None:
    if group_id.isdecimal():
        notify(RoundAsked(round=int(group_id)))
