"""How to read a user's files: the flags that `import`, `build` and `predict` share."""

import io
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Self

from fedsift_base.errors import InputError, raise_all, unknown

MAX_SIDE = 2048
CHANNELS = {"grey": 1, "gray": 1, "rgb": 3}
IMAGE_SIZE = re.compile(r"(\d{1,9})(?:\s*[x\u00d7]\s*(\d{1,9}))?", re.IGNORECASE)

COMMON_FLAGS = ("classes", "skip_bad")
ARRAY_FLAGS = (*COMMON_FLAGS, "label_column", "id_column", "group_column")
TABLE_FLAGS = (*ARRAY_FLAGS, "column_names", "ignore", "sheet", "encoding", "decimal")
IMAGE_FLAGS = (*COMMON_FLAGS, "image_size", "channels")


@dataclass(frozen=True)
class ReadOptions:
    labels: Path | None = None
    label_column: str | None = None
    text_column: str | None = None
    id_column: str | None = None
    group_column: str | None = None
    column_names: Sequence[str] = ()
    ignore: Sequence[str] = ()
    categorical: Sequence[str] = ()
    image_size: str | int | None = None
    channels: str | None = None
    sheet: str | None = None
    encoding: str | None = None
    decimal: str | None = None
    classes: Path | None = None
    skip_bad: bool = False
    near: Path | None = field(default=None, compare=False)  # no flag: where scratch files go

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> Self:
        """Pick the reading flags from a verb's arguments."""
        flags = {flag.name: arguments[flag.name] for flag in fields(cls) if flag.compare}
        for name in ("labels", "classes"):
            flags[name] = None if flags[name] is None else Path(flags[name])
        for name in ("ignore", "categorical", "column_names"):
            columns = flags[name]
            flags[name] = (columns,) if isinstance(columns, str) else tuple(columns or ())
        return cls(**flags)

    def __post_init__(self) -> None:
        problems = []
        if self.image_size is not None and self.size is None:
            problems.append(
                "--image-size is a side such as 224, or a width and a height such as 320x240, "
                f"each from 1 to {MAX_SIDE}, but got '{self.image_size}'."
            )
        if self.channels is not None and self.channels.lower() not in CHANNELS:
            problems.append(str(unknown("--channels", self.channels, ("grey", "rgb"))))
        if self.text_column is not None and not self.text_column.strip():
            problems.append("--text-column is empty. Name the column that holds the texts.")
        if self.group_column is not None and not self.group_column.strip():
            problems.append("--group-column is empty. Name the column that holds the groups.")
        if not all(self.header):
            problems.append("--column-names has an empty name. Name each column.")
        if self.decimal not in (None, ".", ","):
            problems.append(f"--decimal is '.' or ',', but got '{self.decimal}'.")
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding or "utf-8")
        except LookupError:
            problems.append(f"Unknown --encoding '{self.encoding}'. Name one such as cp1250.")
        raise_all(problems)

    @property
    def header(self) -> tuple[str, ...]:
        """The names for a table that has none."""
        return tuple(name.strip() for entry in self.column_names for name in entry.split(","))

    @property
    def size(self) -> tuple[int, int] | None:
        """Height and width."""
        if not (match := IMAGE_SIZE.fullmatch(str(self.image_size).strip())):
            return None
        size = int(match[2] or match[1]), int(match[1])
        return size if all(1 <= side <= MAX_SIDE for side in size) else None

    @property
    def depth(self) -> int | None:
        return None if self.channels is None else CHANNELS[self.channels.lower()]

    def allow_only(self, *names: str, source: str) -> None:
        """Refuse a flag that would do nothing: its user expects something else."""
        idle = [
            f"--{flag.name.replace('_', '-')}"
            for flag in fields(self)
            if flag.compare and flag.name not in names and getattr(self, flag.name) != flag.default
        ]
        if idle:
            raise InputError(f"{', '.join(idle)} cannot apply to {source}. Leave that out.")
