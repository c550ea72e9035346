"""Where a backbone is cut, and the weights that lie beyond the cut."""

import math
from dataclasses import replace
from typing import Any

import torch
from PIL import Image

from fedsift_base.errors import InputError
from noisy_learning.backbones.embedding import embed, encoder_of
from noisy_learning.backbones.spec import Backbone, Cut
from noisy_learning.fine_tuning.model import LastBlocks
from noisy_learning.models.first_weights import Weights

TOLERANCE = 0.01  # of the distance between two embeddings; hidden states are stored in 16 bits


def cut_backbone(whole: Backbone, blocks: int) -> Backbone:
    """The backbone up to its last `blocks`, 0 for all. `LastBlocks` must do the rest alike."""
    from timm.models.vision_transformer import VisionTransformer

    name, network = whole.spec.name, getattr(encoder_of(whole).model, "network", None)
    unfit = InputError(
        f"--fine-tune cannot cut {name}. It takes a plain vision transformer in timm's format "
        "that is read at its class token. Train the probe with --backbone auto."
    )
    if type(network) is not VisionTransformer or network.global_pool != "token":
        raise unfit
    if blocks > len(network.blocks):
        raise InputError(
            f"--fine-tune-blocks is {blocks}, but {name} has only {len(network.blocks)}."
        )
    try:
        last: Any = network.blocks[-1]
        cut = Cut(
            blocks=blocks or len(network.blocks),
            tokens=network.num_prefix_tokens + math.prod(network.patch_embed.grid_size),
            width=network.embed_dim,
            heads=last.attn.num_heads,
            mlp_width=last.mlp.fc1.out_features,
            norm_eps=last.norm1.eps,
            has_layer_scale=hasattr(last.ls1, "gamma"),
        )
        backbone = replace(whole, spec=whole.spec.model_copy(update={"cut": cut}))
        distance = _distance(backbone, cut)
    except (AttributeError, ValueError, RuntimeError) as error:  # its blocks have other parts
        raise unfit from error
    if not distance < TOLERANCE:
        raise unfit
    return backbone


def weights_after(backbone: Backbone, cut: Cut) -> Weights:
    """Those of `LastBlocks`, but for its head."""
    network = encoder_of(backbone.whole()).model.get_submodule("network")
    blocks = list(network.get_submodule("blocks").children())[-cut.blocks :]
    weights = torch.nn.ModuleList(blocks).state_dict(prefix="blocks.")
    return weights | network.get_submodule("norm").state_dict(prefix="norm.")


@torch.no_grad()
def _distance(backbone: Backbone, cut: Cut) -> float:
    """Between a sample's embedding from the whole backbone, and that from its two parts."""
    with torch.random.fork_rng(devices=[]):
        rest = LastBlocks(cut, 1, "fp32")
    rest.load_state_dict(weights_after(backbone, cut) | rest.head.state_dict(prefix="head."))
    sample = [Image.radial_gradient("L")]
    expected, states = (
        torch.from_numpy(embed(each, sample, precision="fp32")).float()
        for each in (backbone.whole(), backbone)
    )
    return float(torch.dist(rest.embeddings(states * cut.size**0.5), expected))
