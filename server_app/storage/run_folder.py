"""A run's folder. The checkpoint is what commits a round; the rest follows from it."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import safetensors.torch
from filelock import FileLock, Timeout
from torch import Tensor

from fed_protocol.run_format import (
    CHECKPOINT,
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
    describe_write_failure,
    staged_folder,
    write_whole,
)
from server_app.storage.checkpoint import read_checkpoint, write_checkpoint
from strategies.engine.loop import Checkpoint

COPIES_ON_DISK = 3  # the checkpoint, the next one as it is written, and the final model


class RunFolder:
    def __init__(self, path: Path, layout: object) -> None:
        self.path = path
        self._layout = layout

    def check_new(self, first: Checkpoint, scene: Path | None, *, force: bool) -> None:
        is_ours = is_run(self.path)
        check_destination(self.path, force=force, is_ours=is_ours, kind="run")
        if scene and scene.is_relative_to(self.path) and is_ours:
            raise InputError(f"The scene lies inside {self.path} and would be lost. Move it first.")
        if is_ours:
            with self.locked():
                pass
        size = sum(
            array.nbytes for part in (first.weights, first.carried) for array in part.values()
        )
        check_free_space(self.path, COPIES_ON_DISK * size)

    def create(self, config: RunConfig, first: Checkpoint) -> None:
        with staged_folder(self.path) as staging:
            (staging / CHECKPOINT).parent.mkdir()
            (staging / METRICS).touch()
            write_checkpoint(staging / CHECKPOINT, first, self._layout)
            config.write(staging)

    @contextmanager
    def locked(self) -> Iterator[None]:
        lock = FileLock(self.path / LOCK, timeout=0)
        try:
            lock.acquire()
        except Timeout:
            raise InputError(f"{self.path} is in use by a run that is still going.") from None
        except OSError as error:
            raise InputError(describe_write_failure(self.path, error)) from error
        try:
            yield
        finally:
            lock.release()

    def last_checkpoint(self) -> Checkpoint:
        checkpoint = read_checkpoint(self.path / CHECKPOINT, self._layout)
        read_metrics(self.path, checkpoint.round)
        return checkpoint

    def reopen(self, config: RunConfig, committed: int) -> None:
        """Record changed settings, and drop the line of a round that was never committed."""
        kept = metrics_lines(self.path)[:committed]
        with self._writing():
            write_whole(self.path / METRICS, b"".join(line + b"\n" for line in kept))
            config.write(self.path)

    def note_sizes(self, sizes: Mapping[str, int]) -> None:
        with self._writing():
            RunConfig.read(self.path).model_copy(update={"sizes": dict(sizes)}).write(self.path)

    def commit(self, line: RoundMetrics, checkpoint: Checkpoint) -> None:
        with self._writing(), (self.path / METRICS).open("ab", buffering=0) as file:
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
        with self._writing():
            write_whole(self.path / MODEL, safetensors.torch.save(model))
            summary.write(self.path)
        return summary

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise RunError(describe_write_failure(self.path, error)) from error
