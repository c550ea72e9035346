"""How many cores and how much of a GPU each cell gets."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

CELLS_A_GPU = 2  # one alone leaves a GPU idle while it prepares batches and averages


@dataclass(frozen=True)
class Share:
    cpus: float
    gpus: float


def cores_wanted(settings: Mapping[str, Any]) -> int:
    return int(settings["threads"] * settings["workers"])


def share_of(
    settings: Mapping[str, Any], nodes: Sequence[Share], workers: int, cells: int
) -> Share:
    """`workers` is the most cells at once, or 0. `cells` is how many the sweep has to run."""
    gpus = sum(node.gpus for node in nodes) if settings["device"] != "cpu" else 0
    hosts = [node.cpus for node in nodes if node.cpus and (node.gpus or not gpus)]
    cpus = min(cores_wanted(settings), max(hosts, default=math.inf))
    if not gpus:
        return Share(cpus, 0)
    # Ray fills one GPU before it starts on the next, so a share is as large as it can be.
    at_once = min(cells, workers or CELLS_A_GPU * gpus, max(1, sum(hosts) // cpus))
    return Share(cpus, math.floor(1000 / math.ceil(at_once / gpus)) / 1000)


def has_room(running: Sequence[Share], nodes: Sequence[Share], workers: int) -> bool:
    """Whether to hand Ray another cell.

    Ray keeps no order among waiting tasks, so only one waits. It keeps the workers busy, and shows
    an autoscaler that there is more to do.
    """
    if workers:
        return len(running) < workers
    return sum(s.cpus for s in running) <= sum(node.cpus for node in nodes) and sum(
        s.gpus for s in running
    ) <= sum(node.gpus for node in nodes)
