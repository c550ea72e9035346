"""What a client keeps on disk: state by run and round, and a deployed one's own run folder."""

import math
import re
from contextlib import suppress
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from client_app.refusal import RefusalError
from fed_protocol.job import Job
from fed_protocol.results import write_results
from fed_protocol.run_format import (
    AT_A_CLIENT,
    CLIENT_STATES,
    FROZEN_WEIGHTS,
    Calibration,
    ClientScores,
    RunConfig,
)
from fedsift_base.errors import InputError, RunError
from fedsift_base.files import write_errors, write_file, write_whole
from noisy_data.storage.shard import Shard
from noisy_learning.arrays import Arrays
from noisy_learning.methods.base import State
from noisy_learning.training.network import plain_copy

LATEST = "latest"
Stamp = tuple[int, int]  # the round, and the stage within it
PREPARED, FINISHED = 0, 1


class StateStore:
    def __init__(self, folder: Path | None, device: torch.device, *, durable: bool = True) -> None:
        self._folder, self._durable = folder, durable
        self._device = device
        self._prepared: tuple[int, State] | None = None

    def before(self, round_number: int) -> State:
        """The state with which the client enters a round."""
        return self._load((round_number - 1, FINISHED))

    def during(self, round_number: int) -> State:
        """The state after a stepwise round's `prepare`. Every step asks, so it is kept at hand."""
        if self._prepared is None or self._prepared[0] != round_number:
            self._prepared = round_number, self._load((round_number, PREPARED))
        return self._prepared[1]

    def save(self, stamp: Stamp, state: State) -> bool:
        """Say whether there was anything to write."""
        self._prepared = None
        stored = self._stored()
        if not state and not stored:
            return False
        if self._folder is None:
            raise RefusalError("This run keeps state, so the node's config needs a state-dir.")
        path = self._folder / f"{stamp[0]}-{stamp[1]}.safetensors"
        content = safetensors.torch.save({name: plain_copy(each) for name, each in state.items()})
        with write_errors(path, RunError):
            self._folder.mkdir(parents=True, exist_ok=True)
            write_whole(path, content, durable=self._durable)
        # The server has committed the round before this one, so it never goes further back.
        for old in sorted(other for other in stored if other[0] < stamp[0])[:-1]:
            stored[old].unlink(missing_ok=True)
        return True

    def forget(self, *, after: int, before: float = math.inf) -> None:
        for stamp, path in self._stored().items():
            if after < stamp[0] < before:
                path.unlink(missing_ok=True)

    def last_round(self) -> int:
        return max(self._stored(), default=(0, FINISHED))[0]

    def _load(self, latest: Stamp) -> State:
        stored = self._stored()
        stamp = max((stamp for stamp in stored if stamp <= latest), default=None)
        if stamp is None:
            return {}
        try:
            state = safetensors.torch.load(stored[stamp].read_bytes())
        except SafetensorError as error:
            raise InputError(f"{stored[stamp]} is damaged. Restore it from a copy.") from error
        return {name: state[name].to(self._device, copy=True) for name in sorted(state)}

    def _stored(self) -> dict[Stamp, Path]:
        if self._folder is None or not self._folder.is_dir():
            return {}
        matches = (re.fullmatch(r"(\d+)-(\d)\.safetensors", p.name) for p in self._folder.iterdir())
        return {(int(m[1]), int(m[2])): self._folder / m[0] for m in matches if m}


class OwnRun:
    """Written from the job as this client vetted it."""

    def __init__(self, folder: Path, job: Job, shard: Shard) -> None:
        self.states = folder / CLIENT_STATES
        self.frozen = folder / FROZEN_WEIGHTS
        self._folder, self._job = folder, job
        config = RunConfig.of(job, AT_A_CLIENT, shard.manifest.checksum, [shard])
        # A method's state is by sample, so it would be wrong for other samples.
        has_state = any(self.states.rglob("*.safetensors"))
        if has_state and RunConfig.read(folder).scene_checksum != shard.manifest.checksum:
            raise RefusalError("Its shard is not the one with which it began this run.")
        folder.mkdir(parents=True, exist_ok=True)
        config.write(folder)

    def keep_frozen(self, content: bytes) -> None:
        """They are used only if they have the job's checksum."""
        write_file(self.frozen, content)

    def keep_scores(self, scores: ClientScores) -> None:
        scores.write(self._folder)

    def keep(self, model: dict[str, Tensor], audit: Arrays, calibration: Calibration) -> None:
        write_results(self._folder, self._job, model, audit, calibration)
        link = self._folder.with_name(LATEST)
        with suppress(OSError):  # a file system without links loses only the short name
            link.unlink(missing_ok=True)
            link.symlink_to(self._folder.name, target_is_directory=True)
