"""What a provisioned coordinator tells its ServerApp about the machine. No run can change it."""

import json
import os
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from fed_protocol.messages import ClientFacts
from fedsift_base.files import write_whole

SITE_VARIABLE = "FEDSIFT_SITE"
RUNNING_LOCK = "running.lock"  # in `runs`; held by the ServerApp for as long as it lives
MET = "clients.json"  # in `runs`; each client's version and rules, for `fedsift status`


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

    def note_client(self, facts: ClientFacts) -> None:
        entry = {
            "version": facts.version,
            "allow-gradients": facts.allows_gradients,
            "min-chunk": facts.min_chunk,
            "refuse-operations": facts.refuses,
            **facts.privacy.model_dump(by_alias=True),
            "seen": datetime.now(UTC).isoformat(timespec="seconds"),
        }
        path, known = self.runs / MET, {}
        with suppress(OSError, ValueError, TypeError):  # it is only ever shown
            known = dict(json.loads(path.read_bytes()))
        with suppress(OSError):
            write_whole(path, json.dumps(known | {facts.name: entry}).encode(), durable=False)
