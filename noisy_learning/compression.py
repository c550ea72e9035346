"""A model's flat parameters, or a change in them, as fewer bytes."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from noisy_learning.linear.features import Floats

Bytes = NDArray[np.uint8]
Shapes = tuple[tuple[int, int], ...]  # each tensor as a matrix: its first axis, and the rest

BLOCK = 1024  # numbers that share a scale
POWER_ITERATIONS = 2
STEP_RANK, ROUND_RANK = 8, 16  # a round's change holds many gradients


class Codec(ABC):
    size: int  # in bytes

    @abstractmethod
    def encode(self, values: Floats) -> Bytes: ...

    @abstractmethod
    def decode(self, content: Bytes) -> Floats: ...


class Half(Codec):
    def __init__(self, count: int) -> None:
        self.size = 2 * count

    def encode(self, values: Floats) -> Bytes:
        with np.errstate(over="ignore"):  # the server screens for what is infinite
            return values.astype("<f2").view(np.uint8)

    def decode(self, content: Bytes) -> Floats:
        return content.view("<f2").astype(np.float32)


class EightBits(Codec):
    """Each piece has scales of its own, as layers differ in magnitude."""

    def __init__(self, pieces: Sequence[int]) -> None:
        self._lengths = np.array([min(BLOCK, n - at) for n in pieces for at in range(0, n, BLOCK)])
        self._starts = np.cumsum(self._lengths) - self._lengths
        self.size = 4 * len(self._lengths) + sum(pieces)

    def encode(self, values: Floats) -> Bytes:
        scales = (np.maximum.reduceat(np.abs(values), self._starts) / 127).astype("<f4")
        with np.errstate(invalid="ignore", divide="ignore"):  # a scale keeps what is not finite
            levels = np.rint(values / np.repeat(scales, self._lengths)).clip(-127, 127)
            return np.concatenate([scales.view(np.uint8), levels.astype(np.int8).view(np.uint8)])

    def decode(self, content: Bytes) -> Floats:
        scales, levels = np.split(content, [4 * len(self._lengths)])
        with np.errstate(invalid="ignore"):
            return np.asarray(levels.view(np.int8) * np.repeat(scales.view("<f4"), self._lengths))


class LowRank(Codec):
    """Two thin factors for each matrix that they make smaller, in eight bits.

    After Vogels et al., "PowerSGD". A second power iteration takes the place of its warm start.
    """

    def __init__(self, shapes: Shapes, rank: int) -> None:
        self._shapes, self._rank = shapes, rank
        self._starts = {
            place: np.random.default_rng(place).standard_normal((columns, rank), np.float32)
            for place, (rows, columns) in enumerate(shapes)
            if rank * (rows + columns) < rows * columns
        }
        pieces: list[int] = []
        for place, (rows, columns) in enumerate(shapes):
            pieces += [rank * rows, rank * columns] if place in self._starts else [rows * columns]
        self._tensor_ends = np.cumsum([rows * columns for rows, columns in shapes])[:-1]
        self._piece_ends = np.cumsum(pieces)[:-1]
        self._bits = EightBits(pieces)
        self.size = self._bits.size

    def encode(self, values: Floats) -> Bytes:
        pieces = []
        for place, tensor in enumerate(np.split(values, self._tensor_ends)):
            if place not in self._starts:
                pieces.append(tensor)
                continue
            matrix, right = tensor.reshape(self._shapes[place]), self._starts[place]
            with np.errstate(all="ignore"):
                for _ in range(POWER_ITERATIONS):
                    left = np.linalg.qr(matrix @ right).Q
                    right = matrix.T @ left
            pieces += [left.T.ravel(), right.T.ravel()]
        return self._bits.encode(np.concatenate(pieces))

    def decode(self, content: Bytes) -> Floats:
        pieces, tensors = iter(np.split(self._bits.decode(content), self._piece_ends)), []
        for place in range(len(self._shapes)):
            tensor = next(pieces)
            if place in self._starts:
                left, right = tensor.reshape(self._rank, -1), next(pieces).reshape(self._rank, -1)
                with np.errstate(all="ignore"):
                    tensor = (left.T @ right).ravel()
            tensors.append(tensor)
        return np.concatenate(tensors)


@lru_cache(maxsize=4)
def codec_for(kind: str, shapes: Shapes, stepwise: bool) -> Codec:
    """`kind` is a value of the setting `compress`."""
    name, _, rank = kind.partition("=")
    sizes = [rows * columns for rows, columns in shapes]
    if name == "low-rank":
        return LowRank(shapes, int(rank or (STEP_RANK if stepwise else ROUND_RANK)))
    return Half(sum(sizes)) if name == "fp16" else EightBits(sizes)
