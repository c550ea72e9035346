"""Images of any size, for a network that reads pixels or for a backbone."""

import torch
from PIL.Image import Resampling
from torch import Tensor

from fedsift.onnx_export.front_end import FrontEnd, as_head_reads
from fedsift.onnx_export.resizing import FILTERS, resize
from fedsift_base.errors import InputError
from noisy_data.importing.forms import target_like
from noisy_data.schema.task import Task
from noisy_learning.backbones.images import ImageEncoder, states_before
from noisy_learning.backbones.spec import Cut
from noisy_learning.data.augment import Augmentation

IMAGES = "images"
LUMA = (19595, 38470, 7471)  # Pillow's weights of red, green and blue, of 2**16


class _Images(FrontEnd):
    def __init__(self, task: Task) -> None:
        super().__init__()
        height, width, channels = task.shape
        self._crop = 1.0 if target_like(task).crop else None
        self.examples = {IMAGES: torch.zeros(2, height + 5, width + 9, channels, dtype=torch.uint8)}
        self.axes = {IMAGES: {0: "samples", 1: "height", 2: "width"}}
        colours = "grey" if channels == 1 else "RGB"
        self.described = {
            IMAGES: f"uint8, samples x height x width x {channels}: {colours} pixels, of any size"
        }
        self.usage = (
            "# samples are upright Pillow images of one size\n"
            f'pixels = [np.atleast_3d(image.convert("{"L" if channels == 1 else "RGB"}")) '
            "for image in samples]\n"
            'inputs = {{"images": np.stack(pixels)}}'
        )
        self.limits = [
            f"It agrees with `fedsift predict` on images {width} wide and {height} high. Other "
            "sizes can differ a little, as that command may scale or compress a file on reading it."
        ]


class PixelFrontEnd(_Images):
    def __init__(self, task: Task, augmentation: Augmentation) -> None:
        super().__init__(task)
        self._size, self._augmentation = task.shape[:2], augmentation
        self._mean, self._std = (torch.tensor(v).view(-1, 1, 1) for v in (task.mean, task.std))

    def forward(self, images: Tensor) -> Tensor:
        pixels = resize(images.permute(0, 3, 1, 2), self._size, Resampling.BILINEAR, self._crop)
        pixels = self._augmentation.for_testing(pixels.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
        return (pixels / 255 - self._mean) / self._std


class ImageBackboneFrontEnd(_Images):
    def __init__(self, task: Task, encoder: ImageEncoder, cut: Cut | None) -> None:
        super().__init__(task)
        self._cut = cut
        self._how = how = encoder.preprocessing
        if how.resample not in FILTERS:
            raise InputError(
                f"The backbone {encoder.name} resizes with the {Resampling(how.resample).name} "
                "filter, which fedsift cannot export. Train with another --backbone."
            )
        self.backbone = encoder.model
        if cut:
            self.limits.append(
                "That command rounds the frozen blocks' output to 16 bits, and this file does not, "
                "so their probabilities can differ in the third decimal place."
            )
        self._mean, self._std = (torch.tensor(v).view(-1, 1, 1) for v in (how.mean, how.std))

    def forward(self, images: Tensor) -> Tensor:
        how, pixels = self._how, images.permute(0, 3, 1, 2).float()
        if len(how.mean) < pixels.shape[1]:
            grey = (pixels * torch.tensor(LUMA).view(-1, 1, 1)).sum(1, keepdim=True)
            pixels = (grey / 2**16 + 0.5).floor()
        pixels = resize(pixels, (how.size, how.size), how.resample, how.crop)
        # Grey pixels become three equal channels here, by broadcasting.
        pixels = (pixels / 255 - self._mean) / self._std
        if cut := self._cut:
            scale: float = cut.size**0.5
            return states_before(self.backbone, pixels, cut.blocks) * scale
        return as_head_reads(self.backbone(pixels))
