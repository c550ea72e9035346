"""Against client drift: steps and averages that are scaled by what each layer sees.

Both rest on the second moments of a layer's inputs, with a 1 appended for the bias. They travel
as one array of lower triangles, which adds up over clients.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

Layer = nn.Linear | nn.Conv2d

WIDEST = 1024  # inputs of a layer, since a matrix of that side is inverted
MOST_MOMENTS = 2  # for each parameter, which bounds the added traffic
FEWEST_SAMPLES = 32  # to take moments from; a convolution takes no more of a batch


class Tuning(NamedTuple):
    gain: float  # of a step along inputs that hardly vary
    longest_gradient: float
    step_damping: float  # in mean eigenvalues, as is the next
    merge_damping: float


SLOW, FAST = Tuning(8.0, 1.0, 1.0, 0.1), Tuning(30.0, 2.0, 0.1, 0.01)


def tuning_for(speed: float) -> Tuning:
    """From `SLOW` at 0 to `FAST` at 1, by equal factors."""
    return Tuning(*(a ** (1 - speed) * b**speed for a, b in zip(SLOW, FAST, strict=True)))


def layers_of(model: nn.Module) -> list[Layer]:
    """All of the model's layers, or none unless each is a narrow linear or convolutional one."""
    layers = [each for each in model.modules() if isinstance(each, Layer) and _is_plain(each)]
    parameters = list(model.parameters())
    is_covered = len(parameters) == 2 * len(layers) and all(p.requires_grad for p in parameters)
    is_cheap = moment_count(layers) <= MOST_MOMENTS * sum(p.numel() for p in parameters)
    return layers if is_covered and is_cheap else []


def moment_count(layers: Sequence[Layer]) -> int:
    return sum(_triangle(layer) for layer in layers)


class InputMoments(TorchFunctionMode):
    """Records what the layers see while it is entered.

    Forward hooks would miss a model that calls `conv2d` itself, as the CNN does.
    """

    def __init__(self, layers: Sequence[Layer]) -> None:
        super().__init__()
        self._layers = layers
        self._owners: dict[Tensor, Layer] = {layer.weight: layer for layer in layers}
        self._sums: dict[Layer, Tensor] = {}

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if func is functional.pad and args and args[0] in self._owners:
            self._owners[result] = self._owners[args[0]]
        elif (
            func in (functional.linear, functional.conv2d) and args[1:] and args[1] in self._owners
        ):
            layer = self._owners[args[1]]
            with torch.autocast(result.device.type, enabled=False):
                rows = functional.pad(_rows(layer, args[0]).float(), (0, 1), value=1)
                self._sums[layer] = self._sums.get(layer, 0) + rows.T @ rows
        return result

    def packed(self) -> Tensor:
        """The means, or zeros for a layer with so few rows that their moments would show them."""
        triangles = []
        for layer in self._layers:
            total = self._sums.get(layer, _identity(layer))
            rows, columns = torch.tril_indices(*total.shape, device=total.device)
            count = total[-1, -1]
            triangles.append(total[rows, columns] / count * (count >= len(total)))
        return torch.cat(triangles)


def preconditioners(layers: Sequence[Layer], pooled: Tensor, tuning: Tuning) -> list[Tensor]:
    """For each layer, what shortens a step along its strong inputs and lengthens the rest."""
    matrices = []
    for layer, moments in zip(layers, _unpacked(layers, pooled), strict=True):
        damped = moments / (tuning.step_damping * moments.diagonal().mean()) + _identity(layer)
        matrices.append(tuning.gain * torch.linalg.inv_ex(damped).inverse)
    return matrices


def precondition(layers: Sequence[Layer], matrices: Sequence[Tensor], tuning: Tuning) -> None:
    """Multiply each layer's gradient by its matrix, and clip them as one."""
    gradients: list[Any] = [(layer.weight.grad, layer.bias.grad) for layer in layers]  # type: ignore[union-attr]
    steps = [_joined(*own) @ matrix for own, matrix in zip(gradients, matrices, strict=True)]
    length = torch.stack([step.norm() for step in steps]).norm()
    shrinking = tuning.longest_gradient / length.clamp_min(tuning.longest_gradient)
    for (weight, bias), step in zip(gradients, steps, strict=True):
        _write(step * shrinking, weight, bias)


def weigh_update(
    layers: Sequence[Layer], starts: Sequence[Layer], own: Tensor, pooled: Tensor, tuning: Tuning
) -> None:
    """Scale the change since `starts`, in each direction, by this client's share of the inputs.

    The clients' factors average to the identity. So the server's plain average becomes the layer
    that best repeats every client's outputs on that client's inputs.
    """
    means = _unpacked(layers, pooled)
    moments = zip(_unpacked(layers, own, means), means, strict=True)
    for layer, start, (mine, everyones) in zip(layers, starts, moments, strict=True):
        damping = tuning.merge_damping * everyones.diagonal().mean() * _identity(layer)
        before = _joined(start.weight, start.bias)
        weighed = (_joined(layer.weight, layer.bias) - before) @ (mine + damping)
        change = torch.linalg.solve_ex(everyones + damping, weighed, left=False).result
        _write(before + change, layer.weight, layer.bias)


def _is_plain(layer: Layer) -> bool:
    return (
        layer.bias is not None and getattr(layer, "groups", 1) == 1 and _side(layer) <= WIDEST + 1
    )


def _side(layer: Layer) -> int:
    return layer.weight.shape[1:].numel() + 1


def _triangle(layer: Layer) -> int:
    return _side(layer) * (_side(layer) + 1) // 2


def _identity(layer: Layer) -> Tensor:
    return torch.eye(_side(layer), device=layer.weight.device)


def _rows(layer: Layer, inputs: Tensor) -> Tensor:
    if isinstance(layer, nn.Linear):
        return inputs[..., : layer.in_features].reshape(-1, layer.in_features)
    images = inputs[:FEWEST_SAMPLES, : layer.in_channels]
    padding = 0 if isinstance(layer.padding, str) else layer.padding
    if layer.padding == "same":
        padding = tuple(
            d * (k // 2) for d, k in zip(layer.dilation, layer.kernel_size, strict=True)
        )
    patches = functional.unfold(images, layer.kernel_size, layer.dilation, padding, layer.stride)
    return patches.transpose(1, 2).flatten(0, 1)


def _unpacked(
    layers: Sequence[Layer], packed: Tensor, defaults: Sequence[Tensor] = ()
) -> list[Tensor]:
    """As means, whatever weight `packed` has. A layer left out has its default, or the identity."""
    matrices = []
    for k, triangle in enumerate(packed.split([_triangle(layer) for layer in layers])):
        matrix = _identity(layers[k])
        default = defaults[k] if defaults else matrix.clone()
        rows, columns = torch.tril_indices(*matrix.shape, device=matrix.device)
        matrix[rows, columns] = matrix[columns, rows] = triangle / triangle[-1]
        matrices.append(matrix.where(triangle[-1] > 0, default))
    return matrices


def _joined(weight: Tensor, bias: Any) -> Tensor:
    return torch.cat([weight.flatten(1), bias[:, None]], 1)


def _write(joined: Tensor, weight: Tensor, bias: Any) -> None:
    weight.copy_(joined[:, :-1].reshape(weight.shape))
    bias.copy_(joined[:, -1])
