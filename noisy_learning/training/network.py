"""A torch module whose weights are one flat buffer, so that they move and update in one go."""

import hashlib
from collections.abc import Collection
from contextlib import suppress
from itertools import chain
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from fedsift_base.errors import InputError
from noisy_learning.arrays import BUFFERS, COUNTERS, PARAMETERS, Arrays

FROZEN = "frozen"


class Network:
    """Owns `module`. Its parameters and their gradients are views of two flat tensors.

    Tensors lie in `state_dict` order, four-dimensional ones with their channels last.
    Checkpoints store this layout, so it must not change. The `frozen` tensors are in no `weights`.
    """

    def __init__(
        self, module: nn.Module, device: torch.device, frozen: Collection[Tensor] = ()
    ) -> None:
        self.module = module.to(device)
        self.device = device
        self._names: dict[str, list[str]] = {PARAMETERS: [], BUFFERS: [], COUNTERS: [], FROZEN: []}
        tensors, held = self._tensors(), {id(each) for each in frozen if not each.requires_grad}
        names = {id(tensor): name for name, tensor in tensors.items()}  # tied ones count once
        for key, name in names.items():
            self._names[FROZEN if key in held else _group_of(tensors[name])].append(name)
        trained = [tensors[name] for name in self._names[PARAMETERS]]
        if not trained:
            raise InputError("The model has no parameter to train.")

        self.sizes = [parameter.numel() for parameter in trained]
        self.parameters = torch.empty(sum(self.sizes), device=device)
        self.gradient = torch.zeros_like(self.parameters)
        pieces = self.parameters.split(self.sizes), self.gradient.split(self.sizes)
        for parameter, values, gradient in zip(trained, *pieces, strict=True):
            parameter.data = _shaped(values, parameter.shape).copy_(parameter.detach())
            parameter.grad = _shaped(gradient, parameter.shape)
        self._gradients = [(parameter, parameter.grad) for parameter in trained]

    def collect_gradient(self) -> None:
        """Fill `gradient` after a backward pass, even if `zero_grad` has detached its views."""
        for parameter, view in self._gradients:
            if parameter.grad is not view and view is not None:
                view.copy_(torch.zeros(()) if parameter.grad is None else parameter.grad)
                parameter.grad = view

    def frozen(self) -> dict[str, Tensor]:
        tensors = self._tensors()
        return {name: plain_copy(tensors[name]) for name in self._names[FROZEN]}

    def frozen_checksum(self) -> str:
        """Empty if nothing is frozen."""
        digest = hashlib.sha256()
        for tensor in self.frozen().values():
            digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
        return digest.hexdigest() if self._names[FROZEN] else ""

    def load_frozen(self, file: Path, checksum: str) -> bool:
        """Take the frozen weights from `file`, unless they are right. Say whether they now are."""
        if self.frozen_checksum() == checksum:
            return True
        with suppress(OSError, SafetensorError, RuntimeError):
            self.module.load_state_dict(safetensors.torch.load_file(file), strict=False)
        return self.frozen_checksum() == checksum

    def load(self, weights: Arrays) -> None:
        self.parameters.copy_(_as_tensor(weights[PARAMETERS]))
        for group, tensors in self._untrained().items():
            flat = _as_tensor(weights[group]).to(self.device)
            pieces = flat.split([tensor.numel() for tensor in tensors])
            for tensor, piece in zip(tensors, pieces, strict=True):
                tensor.copy_(piece.view(tensor.shape))

    def weights(self) -> Arrays:
        return self._export(self.parameters)

    def gradient_and_buffers(self) -> Arrays:
        """Like `weights`, with the gradient in the parameters' place."""
        return self._export(self.gradient)

    def named_weights(self) -> dict[str, Tensor]:
        """An ordinary `state_dict`, on the CPU."""
        return {name: plain_copy(tensor) for name, tensor in self._tensors().items()}

    def layout(self) -> list[tuple[str, list[int]]]:
        tensors = self._tensors()
        return [(name, list(tensors[name].shape)) for name in chain(*self._names.values())]

    def _tensors(self) -> dict[str, Tensor]:
        return self.module.state_dict(keep_vars=True)

    def _untrained(self) -> dict[str, list[Tensor]]:
        # Looked up each time, as a module may replace a buffer instead of updating it.
        groups = [group for group in (BUFFERS, COUNTERS) if self._names[group]]
        tensors = self._tensors() if groups else {}
        return {group: [tensors[name].detach() for name in self._names[group]] for group in groups}

    def _export(self, flat: Tensor) -> Arrays:
        arrays = {PARAMETERS: flat.to("cpu", copy=True).numpy()}
        for group, tensors in self._untrained().items():
            dtype = torch.int64 if group == COUNTERS else torch.float32
            arrays[group] = torch.cat([t.reshape(-1).to(dtype) for t in tensors]).cpu().numpy()
        return arrays


def plain_copy(tensor: Tensor) -> Tensor:
    """As safetensors takes it: contiguous, on the CPU, and sharing no memory."""
    return tensor.detach().cpu().clone(memory_format=torch.contiguous_format)


def _group_of(tensor: Tensor) -> str:
    if tensor.requires_grad:
        return PARAMETERS
    return BUFFERS if tensor.is_floating_point() else COUNTERS


def _shaped(flat: Tensor, shape: torch.Size) -> Tensor:
    if len(shape) != 4:
        return flat.view(shape)
    count, channels, height, width = shape
    return flat.view(count, height, width, channels).permute(0, 3, 1, 2)


def _as_tensor(array: np.ndarray) -> Tensor:
    # Arrays that view a message's bytes are read-only, which torch warns about.
    return torch.from_numpy(array if array.flags.writeable else array.copy())
