"""How a request wants its reply protected, and whether it is compressed."""

import math
from typing import Annotated, Self

from flwr.app import Message
from pydantic import BaseModel, Field, field_validator

from fed_protocol import messages as m
from fed_protocol.secure_aggregation.keys import PeerKey
from noisy_learning.privacy.accounting import Release

Plan = dict[str, Release]
"""By operation, all that a run may ask of one client."""


class Terms(BaseModel, frozen=True):
    """They are the same for all clients of an exchange: otherwise the masks do not cancel.

    Attributes:
        plan: Under differential privacy, the run's.
        steps: How many of the operation's planned steps this request takes.
        group: Under secure aggregation, the clients whose replies are summed.
        factors: By which each of them multiplies its reply.
        number: Rises with every exchange, so that no mask is used twice.
        repeats: The number of an abandoned exchange, whose result is sent again.
        with_summary: Whether the method's summary is part of the sum.
        compressed: Whether arrays as large as the model go in fewer bytes.
    """

    plan: Plan = {}
    steps: int = Field(1, ge=1)
    group: tuple[PeerKey, ...] = ()
    factors: tuple[Annotated[float, Field(ge=0, le=1)], ...] = ()
    number: int = 0
    repeats: int = 0
    with_summary: bool = False
    compressed: bool = False

    @field_validator("plan")
    @classmethod
    def _possible(cls, plan: Plan) -> Plan:
        """An impossible entry would leave a ledger that can no longer be added up."""
        for multiplier, rate, steps in plan.values():
            if not (0 < multiplier < math.inf and 0 < rate <= 1 and steps > 0):
                raise ValueError("the plan has an impossible release")
        return plan

    @classmethod
    def of(cls, message: Message) -> Self:
        text = m.read_values(message).get(m.TERMS)
        return cls.model_validate_json(text) if text else cls()

    def release(self, operation: str) -> Release:
        return self.plan[operation]._replace(steps=self.steps)
