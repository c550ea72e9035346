"""Image backbones, through timm or transformers."""

import inspect
import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from fedsift_base.errors import InputError
from noisy_learning.backbones.encoder import Encoder, Prepared, load_transformers_model, unusable
from noisy_learning.backbones.files import CONFIG, IMAGE_SETTINGS, read_settings
from noisy_learning.backbones.spec import ImagePreprocessing

# DINOv2 takes any size. Thumbnails gain little from the larger, which takes four times as long.
THUMBNAIL_SIDE, THUMBNAIL_SIZE, PHOTO_SIZE = 112, 112, 224
# A few thumbnails do: the head then depends most on its features, and embedding is quick anyway.
FEW_SAMPLES, FEW_THUMBNAILS_SIZE = 2000, 168
BATCH_PIXELS = 32 * 112**2


def read_preprocessing(
    name: str, folder: Path, size: int | None, data_side: int | None, samples: int | None
) -> ImagePreprocessing:
    """Prepare images as the model's publisher does, at `size` if that is given."""
    config = read_settings(folder, CONFIG)
    if _is_timm(config):
        fields = _timm_fields(config.get("pretrained_cfg", config))
    elif settings := read_settings(folder, IMAGE_SETTINGS):
        fields = _transformers_fields(settings)
    else:
        raise unusable(name, f"it has no {IMAGE_SETTINGS}, which says how to prepare images")
    if "dinov2" in config.get("architecture", config.get("model_type", "")):
        fields |= {"size": PHOTO_SIZE, "crop": None}
        if data_side is not None and data_side <= THUMBNAIL_SIDE:
            are_few = samples is not None and samples <= FEW_SAMPLES
            fields["size"] = FEW_THUMBNAILS_SIZE if are_few else THUMBNAIL_SIZE
    return ImagePreprocessing.model_validate(fields | ({"size": size} if size else {}))


def _is_timm(config: dict[str, Any]) -> bool:
    return "architecture" in config


def _timm_fields(settings: dict[str, Any]) -> dict[str, Any]:
    keeps_all = settings.get("crop_mode", "center") != "center"
    filter_name = settings.get("interpolation", "bicubic").upper()
    return {
        "size": settings["input_size"][-1],
        "crop": None if keeps_all else min(1.0, settings.get("crop_pct", 0.875)),
        "resample": Image.Resampling[filter_name].value,
        "mean": settings["mean"],
        "std": settings["std"],
    }


def _transformers_fields(settings: dict[str, Any]) -> dict[str, Any]:
    def side(size: int | dict[str, int]) -> int:
        return size if isinstance(size, int) else size.get("shortest_edge") or size["height"]

    size, crop = side(settings["size"]), settings.get("crop_pct")
    if settings.get("do_center_crop") and "crop_size" in settings:
        resized, size = size, side(settings["crop_size"])
        crop = min(1.0, size / resized)
    normalizes = settings.get("do_normalize", True)
    return {
        "size": size,
        "crop": crop,
        "resample": settings.get("resample", Image.Resampling.BILINEAR.value),
        "mean": settings["image_mean"] if normalizes else (0, 0, 0),
        "std": settings["image_std"] if normalizes else (1, 1, 1),
    }


class ImageEncoder(Encoder):
    chunk = 256

    def __init__(self, name: str, folder: Path, preprocessing: ImagePreprocessing) -> None:
        super().__init__(name, folder)
        self.preprocessing = preprocessing

    def load(self) -> nn.Module:
        if _is_timm(read_settings(self.folder, CONFIG)):
            return _TimmFeatures(self.folder, self.preprocessing.size)
        model = load_transformers_model(self.name, self.folder)
        return _TransformersFeatures(model, self.preprocessing.size)

    def prepare(
        self, samples: Sequence[Image.Image], indices: range, threads: int
    ) -> list[Prepared]:
        # Each thread holds one image at its full size.
        with ThreadPoolExecutor(threads) as pool:
            return list(pool.map(lambda index: self._resized(samples[index]), indices))

    def _resized(self, image: Image.Image) -> Prepared:
        if not isinstance(image, Image.Image):
            raise InputError(f"The backbone {self.name} takes images, not {type(image).__name__}.")
        if image.mode.startswith(("I", "F")):  # Pillow would clip them to white
            raise InputError(f"A backbone takes 8-bit images. Scale those of mode {image.mode}.")
        how, box = self.preprocessing, None
        if how.crop is not None:
            half, x, y = how.crop * min(image.size) / 2, image.width / 2, image.height / 2
            box = (x - half, y - half, x + half, y + half)
        image = image.convert("L" if len(how.mean) == 1 else "RGB")
        pixels = np.asarray(image.resize((how.size, how.size), how.resample, box))
        return Prepared(np.atleast_3d(pixels))

    def batch_size(self, longest: Prepared) -> int:
        return max(8, BATCH_PIXELS // self.preprocessing.size**2)

    def features(self, batch: Sequence[Prepared], device: torch.device) -> Tensor:
        features: Tensor = self.model(self._normalised(batch, device))
        return features

    def hidden_states(self, batch: Sequence[Prepared], device: torch.device, blocks: int) -> Tensor:
        return states_before(self.model, self._normalised(batch, device), blocks)

    def _normalised(self, batch: Sequence[Prepared], device: torch.device) -> Tensor:
        pixels = torch.from_numpy(np.stack([sample.values for sample in batch])).to(device)
        mean = torch.tensor(self.preprocessing.mean, device=device)
        std = torch.tensor(self.preprocessing.std, device=device)
        return ((pixels / 255 - mean) / std).permute(0, 3, 1, 2)

    def largest_sample(self) -> Image.Image:
        return Image.radial_gradient("L")


def states_before(model: nn.Module, pixels: Tensor, blocks: int) -> Tensor:
    """What the last `blocks` of an encoder's vision transformer would be given, flat."""
    network: Any = model.network
    states: Tensor = network.norm_pre(network._pos_embed(network.patch_embed(pixels)))
    for block in list(network.blocks)[:-blocks]:
        states = block(states)
    return states.flatten(1)


class _TimmFeatures(nn.Module):
    """What the model's own classifier would be given."""

    def __init__(self, folder: Path, size: int) -> None:
        import timm
        from timm.models._hub import load_model_config_from_path

        super().__init__()
        settings, architecture, arguments = load_model_config_from_path(folder)
        if architecture not in timm.list_models():  # a prefix could name a source of pickles
            raise ValueError(f"timm has no architecture '{architecture}'")
        if settings.get("fixed_input_size"):
            arguments["img_size"] = size  # timm resamples the position embeddings as it loads
        # The classifier is loaded too: without it timm would overlook missing weights.
        self.network: Any = timm.create_model(
            architecture, pretrained=True, pretrained_cfg=settings, **arguments
        )
        _spare_unused_tokens(self.network)

    def forward(self, pixels: Tensor) -> Any:
        return self.network.forward_head(self.network.forward_features(pixels), pre_logits=True)


def _spare_unused_tokens(network: Any) -> None:
    """Where only the class token is read, run the last MLP on it alone: a twentieth less work."""
    from timm.models.vision_transformer import Block, VisionTransformer

    if type(network) is VisionTransformer and network.global_pool == "token":
        last = network.blocks[-1]
        if type(last) is Block:
            last.norm2.register_forward_pre_hook(lambda _, inputs: inputs[0][:, :1])


class _TransformersFeatures(nn.Module):
    """The model's pooled output, or else its class token."""

    def __init__(self, model: Any, size: int) -> None:
        super().__init__()
        self.network = getattr(model, "vision_model", model)  # CLIP and its kin have two towers
        if hasattr(getattr(self.network, "pooler", None), "dense"):
            self.network.pooler = None  # ViT's, which most checkpoints leave untrained
        if model.config.model_type == "dinov2":
            _resample_positions(model.embeddings, size // model.config.patch_size)
        takes_any_size = "interpolate_pos_encoding"
        accepted = inspect.signature(self.network.forward).parameters
        self.arguments = {takes_any_size: True} if takes_any_size in accepted else {}

    def forward(self, pixels: Tensor) -> Any:
        output = self.network(pixel_values=pixels, **self.arguments)
        if (pooled := output.get("pooler_output")) is not None:
            return pooled.flatten(1)
        hidden = output.last_hidden_state
        return hidden.mean((2, 3)) if hidden.ndim == 4 else hidden[:, 0]


def _resample_positions(embeddings: Any, side: int) -> None:
    """transformers shrinks DINOv2's grid without antialiasing, which costs accuracy."""
    positions = embeddings.position_embeddings.detach()
    class_token, patches = positions[:, :1], positions[:, 1:]
    grid = patches.transpose(1, 2).unflatten(2, (math.isqrt(patches.shape[1]), -1))
    grid = nn.functional.interpolate(grid, (side, side), mode="bicubic", antialias=True)
    resampled = torch.cat([class_token, grid.flatten(2).transpose(1, 2)], dim=1)
    embeddings.position_embeddings = nn.Parameter(resampled)
