"""The paper's figures that compare pools: sensitivity to noise, and the drop from IID."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from fedsift.reports.pooling import Pool
from fedsift_base.errors import InputError
from noisy_data.synthesis.noise import Noise

CLEAN = "clean"
WITH_A_RATIO = ("global-", "local-", "share-")


class Level(NamedTuple):
    """A noise setting as a point on an axis: settings of one kind differ only in ratio."""

    kind: str
    ratio: float  # the nominal share of wrong labels


def level_of(noise: str) -> Level | None:
    """None for noise that states no ratio over all labels, such as real noise."""
    if not noise.startswith((CLEAN, *WITH_A_RATIO)):
        return None
    try:
        parsed = Noise.parse(noise)
    except InputError:
        return None
    if parsed.family == "local":
        low, high = parsed.numbers
        return Level(f"{parsed.kind} ±{round((high - low) / 2, 9):g}", round((low + high) / 2, 9))
    if parsed.family == "share":
        share, low, high = parsed.numbers
        return Level(f"{parsed.kind} at {low:g} to {high:g}", round(share * (low + high) / 2, 9))
    return Level(parsed.kind, parsed.numbers[0] if parsed.numbers else 0.0)


@dataclass(frozen=True)
class NoiseCurve:
    """Pools that differ in nothing but the noise ratio. Clean labels are every kind's ratio 0."""

    kind: str
    points: dict[float, Pool]  # by rising ratio

    def labels(self) -> dict[str, str]:
        pool = self.points[max(self.points)]
        return pool.labels() | {"noise": pool.label("noise", self.kind)}

    def sensitivity(self) -> dict[float, float]:
        """Equation 4 of the paper: the accuracy lost up to the next ratio, over the step."""
        return {
            ratio: (here.estimate().mean - there.estimate().mean) / (following - ratio)
            for (ratio, here), (following, there) in pairwise(self.points.items())
        }


def noise_curves(pools: Sequence[Pool]) -> list[NoiseCurve]:
    alike = defaultdict[object, dict[str, dict[float, Pool]]](lambda: defaultdict(dict))
    for pool in pools:
        if level := level_of(pool.factors["noise"]):
            alike[_apart_from("noise", pool)][level.kind][level.ratio] = pool
    return [
        NoiseCurve(kind, dict(sorted((kinds.get(CLEAN, {}) | points).items())))
        for kinds in alike.values()
        for kind, points in kinds.items()
        if kind != CLEAN
    ]


def drop_ratios(pools: Sequence[Pool]) -> dict[Pool, float]:
    """(IID accuracy - accuracy) / IID accuracy, wherever only the partition differs."""
    iid = {
        _apart_from("partition", pool): pool.estimate().mean
        for pool in pools
        if pool.factors["partition"] == "iid"
    }
    return {
        pool: (base - pool.estimate().mean) / base
        for pool in pools
        if pool.factors["partition"] != "iid" and (base := iid.get(_apart_from("partition", pool)))
    }


def _apart_from(key: str, pool: Pool) -> object:
    return frozenset(item for item in pool.factors.items() if item[0] != key)
