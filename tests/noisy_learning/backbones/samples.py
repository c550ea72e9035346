from collections.abc import Sequence

import numpy as np
from PIL import Image

from tests.tiny_backbones import WORDS


def images(count, size=(32, 32)):
    pixels = np.random.default_rng(1).integers(256, size=(count, *size[::-1], 3), dtype=np.uint8)
    return [Image.fromarray(each) for each in pixels]


def texts(count):
    random = np.random.default_rng(1)
    return [" ".join(random.choice(WORDS, random.integers(1, 25))) for _ in range(count)]


class Watched(Sequence):
    """Calls `on_read` with each index that is read."""

    def __init__(self, samples, on_read):
        self.samples, self.on_read = samples, on_read

    def __len__(self):
        return len(self.samples)

    def __getitem__(self, index):
        self.on_read(index)
        return self.samples[index]
