"""What a provisioned coordinator tells its ServerApp about the machine. No run can change it."""

import os
from pathlib import Path
from typing import Self

from pydantic import BaseModel

SITE_VARIABLE = "FEDSIFT_SITE"
RUNNING_LOCK = "running.lock"  # in `runs`; held by the ServerApp for as long as it lives


class Site(BaseModel, frozen=True):
    runs: Path  # a run's paths count from here
    test: Path  # the test shard, or an empty folder
    roster: Path
    stream_address: str
    certificate: Path
    key: Path

    @classmethod
    def here(cls) -> Self | None:
        text = os.environ.get(SITE_VARIABLE)
        return cls.model_validate_json(text) if text else None

    def client_names(self) -> list[str]:
        return [path.stem for path in self.roster.glob("*.pub")]
