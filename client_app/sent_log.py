"""A client's own record of each reply that it gave in a run."""

import json
from datetime import UTC, datetime
from pathlib import Path

from flwr.app import RecordDict

SENT = "sent.jsonl"


def note_sent(folder: Path | None, operation: str, content: RecordDict, **more: object) -> None:
    """It is written before the reply leaves, so it may list one that never arrived."""
    if folder is None:
        return
    line = {
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "operation": operation,
        "bytes": sum(record.count_bytes() for record in content.values()),
        "masked": False,
        **more,
    }
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / SENT).open("a") as file:
        file.write(f"{json.dumps(line)}\n")
