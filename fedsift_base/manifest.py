"""The JSON file that describes a stored folder, and its format number."""

import json
from pathlib import Path
from typing import ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from fedsift_base.errors import InputError
from fedsift_base.files import write_whole

MAX_MANIFEST_BYTES = 64 * 2**20


class Manifest(BaseModel):
    model_config = ConfigDict(frozen=True)

    FILE: ClassVar[str]
    KIND: ClassVar[str]
    FORMAT: ClassVar[int] = 1

    format: int = 1

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder / cls.FILE
        if not path.is_file():
            cause = f"it has no {cls.FILE}" if folder.exists() else "it does not exist"
            raise InputError(f"{folder} is not a {cls.KIND}: {cause}.")
        damaged = f"{path} is damaged ({{}}). Restore it from a copy, or make the {cls.KIND} again."
        if path.stat().st_size > MAX_MANIFEST_BYTES:
            raise InputError(damaged.format(f"over {MAX_MANIFEST_BYTES // 2**20} MiB"))
        try:
            fields = json.loads(path.read_bytes())
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from error
        except (ValueError, RecursionError) as error:
            raise InputError(damaged.format(error)) from error
        version = fields.get("format") if isinstance(fields, dict) else None
        if not isinstance(version, int):
            raise InputError(damaged.format("no format number"))
        if version > cls.FORMAT:
            raise InputError(
                f"{path} has format {version}, and this fedsift reads up to {cls.FORMAT}. "
                "Upgrade fedsift."
            )
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            first = error.errors()[0]
            where = ".".join(map(str, first["loc"]))
            raise InputError(damaged.format(f"{where}: {first['msg']}")) from error

    def write(self, folder: Path) -> None:
        text = self.model_dump_json(indent=2, by_alias=True)
        write_whole(folder / self.FILE, f"{text}\n".encode())
