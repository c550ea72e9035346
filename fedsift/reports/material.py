"""One run and one scene, as a report sees them."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError

from fed_protocol.run_format import (
    AT_A_CLIENT,
    METRICS,
    RoundMetrics,
    RunConfig,
    Summary,
    summarise,
)
from fedsift_base.errors import InputError
from noisy_data.inspection import Inspection, inspect_folder
from noisy_data.storage.scene import SceneManifest
from noisy_data.synthesis.truth import TRUTH, TruthManifest


@dataclass(frozen=True)
class SceneFacts:
    inspection: Inspection
    rates: list[float] | None = None  # each client's nominal noise rate
    test: str = ""  # the test shard's checksum, which tells two sources of a data set apart

    @classmethod
    def read(cls, folder: Path, inspection: Inspection | None = None) -> Self:
        """Read a scene or a shard. It is checked, unless its `inspection` is at hand."""
        inspection = inspection or inspect_folder(folder)
        if inspection.recipe is None:
            return cls(inspection)
        rates = TruthManifest.read(folder / TRUTH).rates if (folder / TRUTH).exists() else None
        return cls(inspection, rates, SceneManifest.read(folder).test)

    @property
    def recipe(self) -> dict[str, Any]:
        return self.inspection.recipe or {}

    @property
    def size(self) -> int:
        return sum(client.size for client in self.inspection.clients)

    @property
    def wrong_shares(self) -> list[float] | None:
        """Each client's realised noise rate, if the truth is known."""
        clients = self.inspection.clients
        shares = [c.flipped / max(c.size, 1) for c in clients if c.flipped is not None]
        return shares if len(shares) == len(clients) else None

    @property
    def wrong_share(self) -> float:
        return sum(client.flipped or 0 for client in self.inspection.clients) / max(self.size, 1)


@dataclass(frozen=True)
class Run:
    name: str
    config: RunConfig
    lines: list[RoundMetrics]
    evaluated_on: str  # empty until it is finished
    scene: SceneFacts | None = None

    @classmethod
    def read(cls, folder: Path, name: str) -> Self:
        config = RunConfig.read(folder)
        if config.on == AT_A_CLIENT:
            raise InputError(f"{folder} is a client's copy, without scores. Use the coordinator's.")
        if not all(isinstance(config.settings.get(key), int) for key in ("rounds", "seed")):
            raise InputError(f"{folder / config.FILE} lacks settings. Restore it from a copy.")
        # The summary is read first: it is written last, so the metrics cannot be behind it.
        summary = Summary.read(folder) if (folder / Summary.FILE).exists() else None
        lines = _read_lines(folder / METRICS)
        if summary and len(lines) < summary.rounds:
            raise InputError(f"{folder / METRICS} lacks rounds. Restore it from a copy.")
        # A run that is being extended still has its earlier summary.
        if summary and summary.rounds == len(lines) == config.settings["rounds"]:
            return cls(name, config, lines, summary.evaluated_on)
        return cls(name, config, lines, "")

    @property
    def is_finished(self) -> bool:
        return bool(self.evaluated_on)

    @property
    def seed(self) -> int:
        return int(self.config.settings["seed"])

    @property
    def progress(self) -> str:
        return f"{len(self.lines)} of {self.config.settings['rounds']}"

    @cached_property
    def summary(self) -> Summary:
        return summarise(self.lines, self.evaluated_on)


def _read_lines(path: Path) -> list[RoundMetrics]:
    """A last line without its end is still being written, or was cut off by a crash."""
    try:
        texts = path.read_bytes().removeprefix(b"\xef\xbb\xbf").splitlines(keepends=True)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    damaged = InputError(f"{path} is damaged. Restore it from a copy.")
    lines = []
    for text in filter(bytes.strip, texts):
        try:
            lines.append(RoundMetrics.model_validate_json(text))
        except ValidationError as error:
            if text.endswith(b"\n"):
                raise damaged from error
    if any(line.round != at or not 0 <= line.accuracy <= 1 for at, line in enumerate(lines, 1)):
        raise damaged
    return lines
