"""What a data check finds, and the file in which a shard or a scene keeps it."""

from contextlib import suppress
from pathlib import Path
from typing import ClassVar, Literal, Self

from pydantic import BaseModel

from fedsift_base.errors import InputError
from fedsift_base.manifest import Manifest

Kind = Literal[
    "holdout-overlap",
    "group-overlap",
    "label-leak",
    "site-units",
    "conflicting-duplicates",
    "constant-column",
    "rare-class",
    "duplicates",
    "outliers",
]
"""The gravest first."""


class DataWarning(BaseModel, frozen=True):
    kind: Kind
    message: str


class ChecksManifest(Manifest):
    """Apart from the data's checksums, so that a better check changes none.

    Its `warnings` name samples, and are never sent anywhere.
    """

    FILE: ClassVar[str] = "checks.json"
    KIND: ClassVar[str] = "checked shard or scene"

    checksum: str  # of the shard or scene that was checked
    warnings: list[DataWarning]
    between_sites: list[DataWarning] = []  # from statistics alone

    @classmethod
    def find(cls, folder: Path, checksum: str) -> Self | None:
        """None if it is missing, damaged or of other data: the checks can always run again."""
        with suppress(InputError):
            if (stored := cls.read(folder)).checksum == checksum:
                return stored
        return None
