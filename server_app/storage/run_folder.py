"""A run's folder. The checkpoint is what commits a round; the rest follows from it."""

import json
import os
import zlib
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

import numpy as np
import safetensors.numpy
import safetensors.torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from fed_protocol import run_format
from fed_protocol.run_format import CHECKPOINT, METRICS, RoundMetrics, RunConfig, Summary
from fedsift_base import files
from fedsift_base.errors import InputError, RunError
from noisy_data.storage.shard import checksum_of
from noisy_learning.arrays import Arrays, under_prefix, with_prefix
from strategies.engine.round import Checkpoint

FORMAT = 1  # of the checkpoint, which is one safetensors file
PARTS = ("weights", "carried", "memory")
REPLICAS = "replicas"
COPIES_ON_DISK = 3  # the checkpoint, the next one as it is written, and the final model
LOCK_PATIENCE = 1.0  # seconds; another launch may be holding the lock just to look


class RunFolder:
    def __init__(self, path: Path, layout: object) -> None:
        self.path = path
        self._layout = layout
        self._replaces = False

    def check_new(self, first: Checkpoint, scene: Path | None, *, force: bool) -> None:
        self._replaces = is_ours = run_format.is_run(self.path)
        files.check_destination(self.path, force=force, is_ours=is_ours, kind="run")
        if scene and scene.is_relative_to(self.path) and is_ours:
            raise InputError(f"The scene lies inside {self.path} and would be lost. Move it first.")
        if is_ours:
            with self.locked():
                pass
        size = sum(array.nbytes for array in (*first.weights.values(), *first.carried.values()))
        files.check_free_space(self.path, COPIES_ON_DISK * size)

    @contextmanager
    def created(
        self, config: RunConfig, first: Checkpoint, frozen: dict[str, Tensor]
    ) -> Iterator[None]:
        """Write the folder and hold its lock. Of two runs that start together, one is refused."""
        with (
            self.locked() if self._replaces else nullcontext(),
            files.staged_folder(self.path, replace=self._replaces) as staging,
        ):
            (staging / CHECKPOINT).parent.mkdir()
            (staging / METRICS).touch()
            write_checkpoint(staging / CHECKPOINT, first, self._layout)
            if frozen:
                files.write_whole(
                    staging / run_format.FROZEN_WEIGHTS, safetensors.torch.save(frozen)
                )
            config.write(staging)
        with self.locked(LOCK_PATIENCE):
            if RunConfig.read(self.path).run_id != config.run_id:
                raise InputError(f"Another run has just replaced {self.path}, with --force.")
            yield

    def locked(self, patience: float = 0) -> AbstractContextManager[None]:
        busy = f"{self.path} is in use by a run that is still going."
        return files.locked(self.path / run_format.LOCK, busy, patience)

    def last_checkpoint(self) -> Checkpoint:
        checkpoint = read_checkpoint(self.path / CHECKPOINT, self._layout)
        run_format.read_metrics(self.path, checkpoint.round)
        return checkpoint

    def reopen(self, config: RunConfig, committed: int) -> None:
        """Record changed settings, and drop the line of a round that was never committed."""
        kept = run_format.metrics_lines(self.path)[:committed]
        with files.write_errors(self.path, RunError):
            files.write_whole(self.path / METRICS, b"".join(line + b"\n" for line in kept))
            config.write(self.path)

    def note_sizes(self, sizes: Mapping[str, int]) -> None:
        with files.write_errors(self.path, RunError):
            RunConfig.read(self.path).model_copy(update={"sizes": dict(sizes)}).write(self.path)

    def commit(self, line: RoundMetrics, checkpoint: Checkpoint) -> None:
        with (
            files.write_errors(self.path, RunError),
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

    def finish(self, rounds: int, evaluated_on: str, scores: Mapping[str, object]) -> Summary:
        """`scores` are the summary's fields that the rounds' lines do not give."""
        summary = run_format.summarise(run_format.read_metrics(self.path, rounds), evaluated_on)
        summary = summary.model_copy(update={**scores, "accuracy": summary.accuracy})
        with files.write_errors(self.path, RunError):
            summary.write(self.path)
        return summary


def write_checkpoint(path: Path, checkpoint: Checkpoint, layout: object) -> None:
    arrays: Arrays = {}
    for part in (*PARTS, REPLICAS):
        arrays |= with_prefix(part, getattr(checkpoint, part))
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    header = {
        "format": FORMAT,
        "round": checkpoint.round,
        "layout": checksum_of(layout),
        "names": list(arrays),
        "crc32": _crc(arrays),
        "saved": checkpoint.saved,
    }
    files.write_whole(path, safetensors.numpy.save(arrays, {"fedsift": json.dumps(header)}))


def read_checkpoint(path: Path, layout: object) -> Checkpoint:
    damaged = InputError(f"{path} is damaged. Restore it from a copy, or start the run again.")
    try:
        with safe_open(path, "numpy") as file:
            header = json.loads(file.metadata()["fedsift"])
            if header["format"] > FORMAT:
                raise InputError(f"{path} was written by a later fedsift. Upgrade fedsift.")
            arrays = {name: file.get_tensor(name) for name in header["names"]}
        if header["crc32"] != _crc(arrays):
            raise damaged
        if header["layout"] != checksum_of(layout):
            raise InputError(f"The model's layers have changed since {path} was written.")
        weights, carried, memory = (under_prefix(part, arrays) for part in PARTS)
        saved, replicas = header.get("saved"), under_prefix(REPLICAS, arrays)
        return Checkpoint(header["round"], weights, carried, memory, saved, replicas)
    except InputError:
        raise
    except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
        raise damaged from error


def _crc(arrays: Arrays) -> int:
    crc = 0
    for array in arrays.values():
        crc = zlib.crc32(array.reshape(-1).data, crc)
    return crc
