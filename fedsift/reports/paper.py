"""FedNoisy's published accuracies, and how a pool's protocol differs from theirs."""

import csv
import tomllib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib import resources
from typing import NamedTuple

from fedsift.reports.pooling import RECIPE, Estimate, Factors, Pool

TITLE = "FedNoisy: Federated Noisy Label Learning Benchmark"
SEEDS = 3
HERE = resources.files("fedsift.reports")
PAPER = tomllib.loads(HERE.joinpath("fednoisy.toml").read_text(encoding="utf-8"))


class Published(NamedTuple):
    table: int
    dataset: str
    rounds: int
    noise: str
    partition: str
    accuracy: Estimate


@dataclass(frozen=True)
class Comparison:
    published: Published
    differences: dict[str, tuple[str, str]]  # ours and the paper's; none if it is comparable

    def describe(self) -> str:
        pairs = self.differences.items()
        return "; ".join(f"{key} {ours} (paper: {theirs})" for key, (ours, theirs) in pairs)


@cache
def published() -> list[Published]:
    text = HERE.joinpath("fednoisy.csv").read_text(encoding="utf-8")
    _, *rows = csv.reader(line for line in text.splitlines() if not line.startswith("#"))
    return [
        Published(
            *(int(table), dataset, int(rounds), noise, partition),
            Estimate(float(mean) / 100, float(deviation) / 100 if deviation else None),
        )
        for table, dataset, rounds, noise, partition, mean, deviation in rows
    ]


def compare(pools: Sequence[Pool]) -> dict[Pool, Comparison]:
    """Some scenes are in two tables. Take the nearer protocol, then the table that most are in."""
    options = {
        pool: [Comparison(e, _differences(pool, e)) for e in published() if _is_of(e, pool.factors)]
        for pool in pools
    }
    covered = Counter(each.published.table for own in options.values() for each in own)
    return {
        pool: min(own, key=lambda each: (len(each.differences), -covered[each.published.table]))
        for pool, own in options.items()
        if own
    }


def _is_of(entry: Published, factors: Factors) -> bool:
    noise = "real" if factors["noise"].startswith("real=") else factors["noise"]
    scene = factors["dataset"], factors["partition"], noise
    return scene == (entry.dataset, entry.partition, entry.noise)


def _differences(pool: Pool, entry: Published) -> dict[str, tuple[str, str]]:
    theirs = {"rounds": str(entry.rounds)} | RECIPE | PAPER["protocol"]
    theirs |= PAPER["by-dataset"][entry.dataset]
    ours = dict(pool.factors)
    for key in ("augment", "init-weights"):  # auto is the paper's, for the paper's model
        ours[key] = theirs[key] if ours[key] == "auto" else ours[key]
    found = {key: (ours[key], want) for key, want in theirs.items() if ours.get(key, want) != want}

    scenes = [run.scene for run in pool.runs if run.scene]
    test_size = PAPER["test-sizes"][entry.dataset]
    if others := {scene.inspection.test_size for scene in scenes} - {test_size}:
        found["test samples"] = (str(others.pop()), str(test_size))
    if any(line.absent for run in pool.runs for line in run.lines) and "fraction" not in found:
        found["absent clients"] = ("some", "none")
    seeds = min(len({run.seed for run in pool.runs}), len({s.recipe.get("seed") for s in scenes}))
    if seeds < SEEDS and entry.accuracy.deviation is not None:
        found["seeds"] = (str(seeds), str(SEEDS))
    return found
