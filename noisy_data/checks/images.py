"""Copies and outliers among images, by their pixels."""

from functools import cache

import numpy as np

from noisy_data.checks.neighbours import NO_PAIRS, Pairs, Vectors, close_pairs, equal_pairs
from noisy_data.checks.outliers import Mask, robust_scores
from noisy_data.checks.samples import BLOCK_BYTES, Samples
from noisy_data.schema.task import Images

SIDE, FINE_SIDE = 8, 16  # of the thumbnails that find a pair, and of those that confirm it
LUMA = np.array([0.299, 0.587, 0.114], np.float32)
TREES = 3
# Differences are in levels of 255.
RADIUS, RATIO = 6.0, 0.3
SLIGHT, LARGEST_TINT = 20.0, 10.0
PEAK = 7.0  # times the mean difference, which one that is not slight may reach
CONTRAST_SHARE = 0.3  # which the mean difference may reach
FAR = 10.0  # robust deviations
BLANK = 0.02  # of the usual contrast


def scan_images(samples: Samples) -> tuple[Pairs, Pairs, dict[str, Mask]]:
    """Return the equal pairs, the near ones, and the reasons to call an image an outlier."""
    thumbnails = np.empty((len(samples), SIDE * SIDE), np.float32)
    hashes, grain = np.empty(len(samples), np.int64), np.empty(len(samples), np.float32)
    for _, start, block in samples.blocks():
        rows = slice(start, start + len(block))
        thumbnails[rows] = _thumbnails(block, SIDE, grey=True).reshape(len(block), -1)
        hashes[rows] = [hash(image.tobytes()) for image in block]
        grain[rows] = _grain(block)
    reasons = _outliers(thumbnails, grain)
    equal = equal_pairs(hashes)
    distinct = np.delete(np.arange(len(samples)), equal[:, 1])
    thumbnails = thumbnails[distinct] if len(equal) else thumbnails
    near = distinct[close_pairs(thumbnails, RADIUS * SIDE, RATIO, TREES)]
    step = max(1, BLOCK_BYTES // int(np.prod(samples.task.shape)))
    batches = (near[start : start + step] for start in range(0, len(near), step))
    confirmed = [pairs[_are_copies(samples, pairs)] for pairs in batches]
    return equal, np.concatenate([NO_PAIRS, *confirmed]), reasons


def _are_copies(samples: Samples, pairs: Pairs) -> Mask:
    """Compression and scaling change all places a little. Another subject changes some a lot."""
    rows, places = np.unique(pairs, return_inverse=True)
    images, (one, other) = samples.inputs(rows), places.reshape(-1, 2).T
    fine, tints = _thumbnails(images, FINE_SIDE, grey=True), _thumbnails(images, SIDE, grey=False)
    differences, axes = np.abs(fine[one] - fine[other]), (1, 2)
    mean = differences.mean(axis=axes)
    is_copy: Mask = (
        (differences.max(axis=axes) <= np.maximum(SLIGHT, PEAK * (mean + 1)))
        & (mean < CONTRAST_SHARE * fine.std(axis=axes)[one])
        & (np.square(tints[one] - tints[other]).mean(axis=axes) <= LARGEST_TINT**2)
    )
    return is_copy


def _thumbnails(images: Images, side: int, grey: bool) -> Vectors:
    """Means over side x side areas. Unless `grey`, each row has all the channels."""
    count, height, width, channels = images.shape
    pixels = images.reshape(count, height, -1).astype(np.float32)
    rows = (_averaging(height, side) @ pixels).reshape(count * side, -1)
    small: Vectors = (rows @ _mixing(width, channels, side, grey)).reshape(count, side, -1)
    return small


@cache
def _mixing(width: int, channels: int, side: int, grey: bool) -> Vectors:
    """The matrix from a row of pixels to a row of the thumbnail."""
    luma = LUMA if channels == 3 else np.ones(channels) / channels
    mix = luma[None] if grey else np.eye(channels)
    return np.kron(_averaging(width, side), mix).T.astype(np.float32)


@cache
def _averaging(length: int, side: int) -> Vectors:
    """The side x length matrix of each pixel's share in each area."""
    pixels = np.arange(length + 1) * side  # edges, in parts that both sizes divide
    areas = np.arange(side + 1)[:, None] * length
    shared = np.minimum(pixels[1:], areas[1:]) - np.maximum(pixels[:-1], areas[:-1])
    shares: Vectors = (shared.clip(0) / length).astype(np.float32)
    return shares


def _grain(images: Images) -> Vectors:
    """The mean difference between a few rows of pixels and those below them."""
    step = max(1, images.shape[1] // SIDE)
    above, below = images[:, :-1:step], images[:, 1::step]
    steps = (np.maximum(above, below) - np.minimum(above, below)).reshape(len(images), -1)
    grain: Vectors = steps.sum(axis=1, dtype=np.uint32) / max(1, steps.shape[1])
    return grain


def _outliers(thumbnails: Vectors, grain: Vectors) -> dict[str, Mask]:
    brightness, contrast = robust_scores(thumbnails.mean(axis=1), 4), thumbnails.std(axis=1)
    return {
        "is blank": contrast < BLANK * np.median(contrast),
        "is far brighter than the other images": brightness > FAR,
        "is far darker than the other images": brightness < -FAR,
        "is far noisier than the other images": robust_scores(grain, 3) > FAR,
    }
