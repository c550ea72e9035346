"""Augmentation of whole batches on their device, each sample with its own random draw."""

from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class Augmentation:
    """Both methods take and return uint8 pixels: samples x height x width x channels."""

    def output_size(self, height: int, width: int) -> tuple[int, int]:
        return height, width

    def for_training(self, pixels: Tensor) -> Tensor:
        return pixels

    def for_testing(self, pixels: Tensor) -> Tensor:
        return pixels


def augmentation_for(setting: str, dataset: str) -> Augmentation:
    """Read the run setting `augment`. `auto` is the benchmark's choice for the data set."""
    return Augmentation()
