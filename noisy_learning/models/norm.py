"""What becomes of a model's BatchNorm layers, which small one-client batches can break."""

import math

from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

MOST_GROUPS = 32
FEWEST_IN_GROUP = 4
RUNNING_STATISTICS = ("running_mean", "running_var")
BATCH_COUNTER = "num_batches_tracked"


class SteadyBatchNorm(_BatchNorm):
    """BatchNorm that uses its running statistics when frozen, or given one value a channel."""

    frozen = False

    def _check_input_dim(self, inputs: Tensor) -> None:
        pass

    def forward(self, inputs: Tensor) -> Tensor:
        if self.running_mean is not None and (self.frozen or inputs.numel() == inputs.shape[1]):
            return nn.functional.batch_norm(
                inputs, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps
            )
        return super().forward(inputs)


def has_batch_norm(model: nn.Module) -> bool:
    return any(isinstance(layer, _BatchNorm) for layer in model.modules())


def has_loaded_statistics(model: nn.Module) -> bool:
    layers = (layer for layer in model.modules() if isinstance(layer, _BatchNorm))
    return any(each.running_var is not None and (each.running_var != 1).any() for each in layers)


def replace_batch_norm(model: nn.Module, norm: str) -> None:
    """Swap each BatchNorm layer for the kind `norm`: batch, frozen or group."""
    for name, layer in list(model.named_modules(remove_duplicate=False)):
        if name and isinstance(layer, _BatchNorm):
            model.set_submodule(name, _group(layer) if norm == "group" else _steady(layer, norm))


def _group(layer: _BatchNorm) -> nn.Module:
    # After a linear layer, a group of one channel would hold one value and erase it.
    channels = layer.num_features
    groups = math.gcd(channels, MOST_GROUPS)
    while groups > 1 and channels // groups < FEWEST_IN_GROUP:
        groups //= 2
    group = nn.GroupNorm(groups, channels, layer.eps, layer.affine)
    if layer.affine:
        group.weight, group.bias = layer.weight, layer.bias
    return group


def _steady(layer: _BatchNorm, norm: str) -> nn.Module:
    steady = SteadyBatchNorm(
        layer.num_features, layer.eps, layer.momentum, layer.affine, layer.track_running_stats
    )
    steady.load_state_dict(layer.state_dict())
    if layer.affine:
        steady.weight, steady.bias = layer.weight, layer.bias
    steady.frozen = norm == "frozen"
    return steady
