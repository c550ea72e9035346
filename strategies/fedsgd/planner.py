"""Instruction generation: which clients take part in each step, and with which samples."""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np


class Chunk(NamedTuple):
    """`size` samples from `start`, in the client's shuffled order for pass `epoch`."""

    client: str
    epoch: int
    start: int
    size: int


Step = list[Chunk]


def cut(client: str, size: int, chunk: int, epochs: int = 1) -> list[Chunk]:
    """Cut a shard into chunks. A short tail joins the chunk before it."""
    starts = range(0, max(size // chunk, 1) * chunk, chunk)
    ends = [*starts[1:], size]
    return [
        Chunk(client, epoch, start, end - start)
        for epoch in range(epochs)
        for start, end in zip(starts, ends, strict=True)
    ]


def plan_steps(
    chunks: Mapping[str, Sequence[Chunk]], window: int, order: str, rng: np.random.Generator
) -> list[Step]:
    """Group chunks into steps of at most `window` different clients, each in its own order."""
    queues = [deque(own) for own in chunks.values() if own]
    if not queues:
        return []
    return _largest_first(queues, window) if order == "paper" else _spread(queues, window, rng)


def plan_wide_steps(
    chunks: Mapping[str, Sequence[Chunk]], fewest: int, longest: int, rng: np.random.Generator
) -> list[Step]:
    """As many steps as can each have `fewest` clients. The largest clients' chunks are joined."""
    counts = np.array([len(own) for own in chunks.values()])
    fitting = (n for n in range(longest, 0, -1) if np.minimum(counts, n).sum() >= fewest * n)
    if not (length := next(fitting, 0)):
        return []
    queues = [deque(_joined(own, length)) for own in chunks.values()]
    seats = [queue for queue in queues for _ in range(len(queue))]
    return [[queue.popleft() for queue in seats[n::length]] for n in rng.permutation(length)]


def _joined(chunks: Sequence[Chunk], most: int) -> list[Chunk]:
    """At most that many. A chunk that would be joined across two epochs is left out."""
    if len(chunks) <= most:
        return list(chunks)
    joined = []
    for places in np.array_split(np.arange(len(chunks)), most):
        first, *rest = (chunks[place] for place in places)
        for chunk in rest:
            if (chunk.epoch, chunk.start) == (first.epoch, first.start + first.size):
                first = first._replace(size=first.size + chunk.size)
        joined.append(first)
    return joined


def _largest_first(queues: list[deque[Chunk]], window: int) -> list[Step]:
    waiting = deque(sorted(queues, key=lambda queue: -sum(chunk.size for chunk in queue)))
    steps = []
    active: list[deque[Chunk]] = []
    while waiting or active:
        while waiting and len(active) < window:
            active.append(waiting.popleft())
        steps.append([queue.popleft() for queue in active])
        active = [queue for queue in active if queue]
    return steps


def _spread(queues: list[deque[Chunk]], window: int, rng: np.random.Generator) -> list[Step]:
    """Use the fewest steps possible, and space every client's chunks evenly over them."""
    counts = np.array([len(queue) for queue in queues])
    total = int(counts.sum())
    length = max(math.ceil(total / window), int(counts.max()))
    left = counts.copy()
    # A client's j-th of n chunks is due at a random time between j/n and (j+1)/n.
    due = rng.random(len(queues)) / counts
    steps = []
    for number in range(length):
        steps_left, remaining = length - number, int(left.sum())
        is_pressed = left == steps_left  # these have a chunk for every step that is left
        on_schedule = math.ceil((number + 1) * total / length) - (total - remaining)
        needed = max(on_schedule, int(is_pressed.sum()), remaining - window * (steps_left - 1), 1)
        width = min(needed, window, int(np.count_nonzero(left)))
        chosen = np.sort(np.argsort(np.where(is_pressed, -1.0, due), kind="stable")[:width])
        steps.append([queues[index].popleft() for index in chosen])
        left[chosen] -= 1
        following = (counts[chosen] - left[chosen] + rng.random(width)) / counts[chosen]
        due[chosen] = np.where(left[chosen] > 0, following, np.inf)
    return [step for step in steps if step]
