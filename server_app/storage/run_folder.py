"""A run's folder. The checkpoint is what commits a round; the rest follows from it."""

import os
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

import safetensors.torch
from torch import Tensor

from fed_protocol.run_format import (
    CHECKPOINT,
    FROZEN_WEIGHTS,
    LOCK,
    METRICS,
    MODEL,
    RoundMetrics,
    RunConfig,
    Summary,
    is_run,
    metrics_lines,
    read_metrics,
    summarise,
)
from fedsift_base.errors import InputError, RunError
from fedsift_base.files import (
    check_destination,
    check_free_space,
    locked,
    staged_folder,
    write_errors,
    write_whole,
)
from server_app.storage.checkpoint import read_checkpoint, write_checkpoint
from strategies.engine.round import Checkpoint

COPIES_ON_DISK = 3  # the checkpoint, the next one as it is written, and the final model
LOCK_PATIENCE = 1.0  # seconds; another launch may be holding the lock just to look


class RunFolder:
    def __init__(self, path: Path, layout: object) -> None:
        self.path = path
        self._layout = layout
        self._replaces = False

    def check_new(self, first: Checkpoint, scene: Path | None, *, force: bool) -> None:
        self._replaces = is_ours = is_run(self.path)
        check_destination(self.path, force=force, is_ours=is_ours, kind="run")
        if scene and scene.is_relative_to(self.path) and is_ours:
            raise InputError(f"The scene lies inside {self.path} and would be lost. Move it first.")
        if is_ours:
            with self.locked():
                pass
        size = sum(array.nbytes for array in (*first.weights.values(), *first.carried.values()))
        check_free_space(self.path, COPIES_ON_DISK * size)

    @contextmanager
    def created(
        self, config: RunConfig, first: Checkpoint, frozen: dict[str, Tensor]
    ) -> Iterator[None]:
        """Write the folder and hold its lock. Of two runs that start together, one is refused."""
        with (
            self.locked() if self._replaces else nullcontext(),
            staged_folder(self.path, replace=self._replaces) as staging,
        ):
            (staging / CHECKPOINT).parent.mkdir()
            (staging / METRICS).touch()
            write_checkpoint(staging / CHECKPOINT, first, self._layout)
            if frozen:
                write_whole(staging / FROZEN_WEIGHTS, safetensors.torch.save(frozen))
            config.write(staging)
        with self.locked(LOCK_PATIENCE):
            if RunConfig.read(self.path).run_id != config.run_id:
                raise InputError(f"Another run has just replaced {self.path}, with --force.")
            yield

    def locked(self, patience: float = 0) -> AbstractContextManager[None]:
        busy = f"{self.path} is in use by a run that is still going."
        return locked(self.path / LOCK, busy, patience)

    def last_checkpoint(self) -> Checkpoint:
        checkpoint = read_checkpoint(self.path / CHECKPOINT, self._layout)
        read_metrics(self.path, checkpoint.round)
        return checkpoint

    def reopen(self, config: RunConfig, committed: int) -> None:
        """Record changed settings, and drop the line of a round that was never committed."""
        kept = metrics_lines(self.path)[:committed]
        with write_errors(self.path, RunError):
            write_whole(self.path / METRICS, b"".join(line + b"\n" for line in kept))
            config.write(self.path)

    def note_sizes(self, sizes: Mapping[str, int]) -> None:
        with write_errors(self.path, RunError):
            RunConfig.read(self.path).model_copy(update={"sizes": dict(sizes)}).write(self.path)

    def commit(self, line: RoundMetrics, checkpoint: Checkpoint) -> None:
        with (
            write_errors(self.path, RunError),
            (self.path / METRICS).open("ab", buffering=0) as file,
        ):
            end, content = file.tell(), f"{line.model_dump_json()}\n".encode()
            try:
                while content:
                    content = content[file.write(content) :]
                os.fsync(file.fileno())
                write_checkpoint(self.path / CHECKPOINT, checkpoint, self._layout)
            except OSError:
                file.truncate(end)
                raise

    def finish(self, model: dict[str, Tensor], rounds: int, evaluated_on: str) -> Summary:
        summary = summarise(read_metrics(self.path, rounds), evaluated_on)
        with write_errors(self.path, RunError):
            write_whole(self.path / MODEL, safetensors.torch.save(model))
            summary.write(self.path)
        return summary
