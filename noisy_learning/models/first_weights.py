"""Weights to start from: reading them from a file, and fitting them to a model."""

from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from fedsift_base.errors import InputError
from fedsift_base.events import log
from noisy_learning.models.norm import BATCH_COUNTER, RUNNING_STATISTICS

Weights = dict[str, Tensor]
HEADER_LENGTH_BYTES = 8  # then a safetensors file goes on with JSON
MAX_NAMED = 3


def read_weights(path: Path) -> Weights:
    """Read a safetensors file, or a `state_dict` that torch saved. No code in it is run."""
    content: object
    try:
        with path.open("rb") as file:
            if file.read(HEADER_LENGTH_BYTES + 1)[HEADER_LENGTH_BYTES:] == b"{":
                content = safetensors.torch.load_file(path)
            else:
                file.seek(0)
                content = torch.load(file, map_location="cpu", weights_only=True)
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise InputError(
            f"Cannot read the weights {path}: {error.strerror}. --init-weights takes auto, random "
            "or a file, such as a finished run's model.safetensors."
        ) from error
    except Exception as error:  # the two readers raise many kinds on a damaged file
        raise _not_weights(path) from error
    if isinstance(content, Mapping):
        content = content.get("state_dict", content)
    named = dict(content) if isinstance(content, Mapping) else {}
    if not named or not all(isinstance(k, str) and isinstance(t, Tensor) for k, t in named.items()):
        raise _not_weights(path)
    return named


def load_weights(model: nn.Module, weights: Weights, origin: str, position: int = 0) -> None:
    """Copy `weights` into `model`. A head for another class count keeps its random start.

    A file may hold several networks, as Co-teaching's does: `position` picks one, in turn.
    """
    own = model.state_dict()
    networks = _networks_in(weights, own)
    given = _without_unused_statistics(networks[position % len(networks)], model)
    new_head = _head_to_replace(model, given)
    given |= {name: own[name] for name in new_head}
    # Files from before torch counted batches, ImageNet's among them, have no counters.
    given = {name: t for name, t in own.items() if name.endswith(BATCH_COUNTER)} | given
    _check_fit(given, own, origin)
    model.load_state_dict(given)
    if new_head and not position:
        log.info("The head in %s is for another class count, so a new one is trained.", origin)


def _not_weights(path: Path) -> InputError:
    return InputError(
        f"{path} is damaged, or holds something other than named tensors. Give --init-weights a "
        "safetensors file, or one written by torch.save(model.state_dict(), ...) in torch 1.6 "
        "or later."
    )


def _networks_in(weights: Weights, own: Weights) -> list[Weights]:
    """Split off the prefixes that a wrapping module put before the layers' names."""
    first = next(iter(own), "")
    prefixes = sorted(name.removesuffix(first) for name in weights if name.endswith(f".{first}"))
    if first in weights or not all(name.startswith(tuple(prefixes)) for name in weights):
        return [weights]
    return [
        {name.removeprefix(prefix): t for name, t in weights.items() if name.startswith(prefix)}
        for prefix in prefixes
    ]


def _without_unused_statistics(weights: Weights, model: nn.Module) -> Weights:
    # GroupNorm takes over a BatchNorm layer's scale and shift, and nothing else.
    unused = {
        f"{name}.{statistic}"
        for name, layer in model.named_modules(remove_duplicate=False)
        if isinstance(layer, nn.GroupNorm)
        for statistic in (*RUNNING_STATISTICS, BATCH_COUNTER)
    }
    return {name: tensor for name, tensor in weights.items() if name not in unused}


def _head_to_replace(model: nn.Module, weights: Weights) -> list[str]:
    """Name the last linear or convolutional layer's tensors, if only their class count differs."""
    layers = [
        dict(layer.named_parameters(name, recurse=False))
        for name, layer in model.named_modules()
        if isinstance(layer, nn.Linear | nn.Conv2d)
    ]
    head = layers[-1] if layers else {}
    differs = all(
        name in weights
        and weights[name].shape != tensor.shape
        and weights[name].shape[1:] == tensor.shape[1:]
        for name, tensor in head.items()
    )
    return list(head) if differs else []


def _check_fit(given: Weights, own: Weights, origin: str) -> None:
    missing = [name for name in own if name not in given]
    faults = {
        "missing": missing,
        "not in the model": [name for name in given if name not in own],
        "of another shape": [
            f"{name} is {tuple(given[name].shape)}, not {tuple(tensor.shape)}"
            for name, tensor in own.items()
            if name in given and given[name].shape != tensor.shape
        ],
        "NaN or infinite": [name for name, tensor in given.items() if not tensor.isfinite().all()],
    }
    found = [
        f"{len(names)} {fault} ({'; '.join(names[:MAX_NAMED])})"
        for fault, names in faults.items()
        if names
    ]
    if not found:
        return
    fix = "Pass the --model that they were saved from, or --init-weights random."
    if missing and all(name.endswith(RUNNING_STATISTICS) for name in missing):
        fix = "They have no BatchNorm statistics: pass --norm group."
    raise InputError(f"The tensors in {origin} do not fit the model: {', '.join(found)}. {fix}")
