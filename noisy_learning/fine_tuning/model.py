"""The end of a vision transformer with a linear head. It reads the hidden states at the cut."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from noisy_learning.backbones.embedding import resolve_precision
from noisy_learning.backbones.spec import Cut
from noisy_learning.models.blueprint import Blueprint
from noisy_learning.models.first_weights import Weights

NAME = "fine-tuned"


class Block(nn.Module):
    """timm's block under timm's names, which can also work out the class token alone."""

    def __init__(self, cut: Cut) -> None:
        super().__init__()
        width, linear = cut.width, nn.Linear
        self.heads = cut.heads
        self.norm1, self.norm2 = (nn.LayerNorm(width, cut.norm_eps) for _ in range(2))
        self.attn = nn.ModuleDict({"qkv": linear(width, 3 * width), "proj": linear(width, width)})
        self.mlp = nn.ModuleDict(
            {"fc1": linear(width, cut.mlp_width), "fc2": linear(cut.mlp_width, width)}
        )
        self.ls1, self.ls2 = (
            _LayerScale(width) if cut.has_layer_scale else nn.Identity() for _ in range(2)
        )

    def forward(self, states: Tensor, kept: int) -> Tensor:
        """Return the first `kept` tokens of samples x tokens x width."""
        normed, width = self.norm1(states), states.shape[2]
        weight, bias = (
            self.attn["qkv"].get_parameter("weight"),
            self.attn["qkv"].get_parameter("bias"),
        )
        queries = functional.linear(normed[:, :kept], weight[:width], bias[:width])
        keys, values = functional.linear(normed, weight[width:], bias[width:]).chunk(2, 2)
        by_head = (
            x.unflatten(2, (self.heads, -1)).transpose(1, 2) for x in (queries, keys, values)
        )
        attended = functional.scaled_dot_product_attention(*by_head).transpose(1, 2).flatten(2)
        states = states[:, :kept] + self.ls1(self.attn["proj"](attended))
        hidden = functional.gelu(self.mlp["fc1"](self.norm2(states)))
        result: Tensor = states + self.ls2(self.mlp["fc2"](hidden))
        return result


class _LayerScale(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.gamma = nn.Parameter(torch.ones(width))

    def forward(self, states: Tensor) -> Tensor:
        return states * self.gamma


class LastBlocks(nn.Module):
    def __init__(self, cut: Cut, classes: int, precision: str) -> None:
        super().__init__()
        self.cut, self.precision = cut, precision
        self.blocks = nn.ModuleList(Block(cut) for _ in range(cut.blocks))
        self.norm = nn.LayerNorm(cut.width, cut.norm_eps)
        self.head = nn.Linear(cut.width, classes)

    def embeddings(self, inputs: Tensor) -> Tensor:
        """Of length 1. Before training they are the whole backbone's, in the same precision."""
        cut, device = self.cut, inputs.device
        # Embeddings reach a model times the root of their size.
        states = inputs.reshape(len(inputs), cut.tokens, cut.width) * cut.size**-0.5
        in_bfloat16 = resolve_precision(self.precision, device) == "bf16"
        with torch.autocast(device.type, torch.bfloat16, in_bfloat16):
            for number, block in enumerate(self.blocks, 1):
                states = block(states, 1 if number == cut.blocks else cut.tokens)
        return functional.normalize(self.norm(states[:, 0]))

    def forward(self, inputs: Tensor) -> Tensor:
        logits: Tensor = self.head(self.embeddings(inputs) * self.cut.width**0.5)
        return logits


@dataclass(frozen=True, kw_only=True)
class TunedBlueprint(Blueprint):
    cut: Cut
    start: Callable[[], Weights] | None = None  # only the server of a new run has the first weights

    def is_pretrained(self) -> bool:
        return self.start is not None

    def architecture(self) -> nn.Module:
        return LastBlocks(self.cut, self.classes, self.precision)

    def _first_weights(self) -> tuple[Weights, str]:
        assert self.start is not None
        return self.start(), "the probe"
