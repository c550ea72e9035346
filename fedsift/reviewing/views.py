"""A review as its page gets it: plain values, which the page only ever shows as text."""

import base64
import io
from collections.abc import Sequence
from typing import Any

from PIL.Image import Image

from fedsift.reviewing.keys import class_keys
from fedsift.reviewing.session import Question, Session, Status, is_change

RECENT = 50  # decisions
NEIGHBOURS = {"image": 4, "text": 3, "table": 3}
MOST_CHARACTERS = 20_000
LARGEST_PNG = 128  # pixels a side; JPEG is quicker for more


class Views:
    def __init__(self, session: Session) -> None:
        self._session, self._inputs = session, session.shard.manifest.task.input_type
        self._originals: Sequence[Any] = session.shard.originals()
        self._names = session.findings.names
        is_text = isinstance(self._originals[0], str)
        self._kind = "image" if self._inputs.is_image else "text" if is_text else "table"

    def setup(self) -> dict[str, Any]:
        """What stays the same throughout."""
        session = self._session
        return {
            "shard": session.shard.manifest.name,
            "size": len(session.given),
            "kind": self._kind,
            "columns": self._inputs.headings(),
            "classes": session.classes,
            "keys": class_keys(session.classes),
            "cautions": session.findings.cautions(),
            "window": RECENT,
        }

    def state(self) -> dict[str, Any]:
        session = self._session
        waiting = session.status == Status.WAITING
        last = session.steps[-1][0] if session.steps else None
        return {
            "version": session.version,
            "question": session.question and self._question(session.question),
            "reviewed": len(session.decisions),
            "changed": session.changed,
            "skipped": int((session.status == Status.SKIPPED).sum()),
            "flagged": int((session.verdicts.flagged & waiting).sum()),
            "recent": [is_change(each) for each in session.decisions[-RECENT:]],
            "last": last and last.model_dump(include={"action", "was", "label"}),
        }

    def _question(self, question: Question) -> dict[str, Any]:
        sample = self._sample(question.index)
        if self._kind == "text":
            text = self._originals[question.index]
            sample["cells"] = [text[:MOST_CHARACTERS] + " [...]" * (len(text) > MOST_CHARACTERS)]
        sides = self._session.neighbours(question, NEIGHBOURS[self._kind])
        return {
            "sample": sample,
            "given": int(self._session.given[question.index]),
            "suggested": question.suggested,
            "score": question.score,
            "flagged": question.is_flagged,
            "neighbours": [[self._sample(index) for index in side] for side in sides],
        }

    def _sample(self, index: int) -> dict[str, Any]:
        preview = self._inputs.preview(self._originals[index])
        shown = {"cells": preview} if isinstance(preview, list) else {"picture": _data_url(preview)}
        return {"index": index, "name": self._names[index], **shown}


def _data_url(picture: Image) -> str:
    """Pictures go with the state, so that a decision is one request."""
    kind, stored = "png" if max(picture.size) <= LARGEST_PNG else "jpeg", io.BytesIO()
    picture.save(stored, kind, compress_level=0, quality=95, subsampling="4:4:4")
    return f"data:image/{kind};base64,{base64.b64encode(stored.getvalue()).decode()}"
