"""A client's method state on disk, by run and round, so that a resumed run finds it."""

import re
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError

from client_app.node import RefusalError
from fedsift_base.errors import InputError, RunError
from fedsift_base.files import describe_write_failure, write_whole
from noisy_learning.methods.base import State

Stamp = tuple[int, int]  # the round, and the stage within it
PREPARED, FINISHED = 0, 1


class StateStore:
    def __init__(self, folder: Path | None, device: torch.device) -> None:
        self._folder = folder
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

    def save(self, stamp: Stamp, state: State) -> None:
        self._prepared = None
        stored = self._stored()
        if not state and not stored:
            return
        if self._folder is None:
            raise RefusalError("This method keeps state, so the node's config needs a state-dir.")
        path = self._folder / f"{stamp[0]}-{stamp[1]}.safetensors"
        plain = {
            k: v.detach().cpu().clone(memory_format=torch.contiguous_format)
            for k, v in state.items()
        }
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            write_whole(path, safetensors.torch.save(plain))
        except OSError as error:
            raise RunError(describe_write_failure(path, error)) from error
        # The server has committed the round before this one, so it never goes further back.
        for old in sorted(other for other in stored if other[0] < stamp[0])[:-1]:
            stored[old].unlink(missing_ok=True)

    def forget_after(self, committed_round: int) -> None:
        """Drop what a broken round left behind."""
        for stamp, path in self._stored().items():
            if stamp[0] > committed_round:
                path.unlink(missing_ok=True)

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
