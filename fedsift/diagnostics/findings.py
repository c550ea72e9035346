"""What `doctor` returns."""

from collections.abc import Callable
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, computed_field

from fedsift.deployment.faults import FaultError
from fedsift_base.errors import InputError

Side = Literal["client", "coordinator"]
Outcome = Literal["ok", "warning", "failed", "skipped"]


class CautionError(FaultError):
    """Runs can go ahead, but someone should act."""


class NotApplicableError(Exception):
    """Its text says why a check was not made."""


class Check(BaseModel, frozen=True):
    """`detail` is what was found, which for a warning or a failure is its cause."""

    name: str
    outcome: Outcome
    detail: str
    code: str | None = None
    fix: str | None = None

    @classmethod
    def made(cls, name: str, check: Callable[[], str]) -> "Check":
        try:
            return cls(name=name, outcome="ok", detail=check())
        except NotApplicableError as reason:
            return cls(name=name, outcome="skipped", detail=str(reason))
        except FaultError as fault:
            outcome: Outcome = "warning" if isinstance(fault, CautionError) else "failed"
            return cls(
                name=name,
                outcome=outcome,
                detail=fault.cause,
                code=fault.code,
                fix=fault.fix or None,
            )
        except InputError as error:  # its text has the fix
            return cls(name=name, outcome="failed", detail=str(error), code=name)


class Diagnosis(BaseModel, frozen=True):
    side: Side
    folder: Path
    checks: list[Check]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def ok(self) -> bool:
        return all(check.outcome != "failed" for check in self.checks)
