"""Pooling runs over seeds, and naming each pool by what sets it apart."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import NamedTuple, Self

from fedsift.reports.material import Run
from fedsift.reports.traits import DEFAULTS, MARKS, Traits, traits_of
from noisy_data.synthesis.noise import FORMS
from noisy_learning.methods import METHODS
from strategies import STRATEGIES

SCENE, TRAINING = ("noise", "partition"), ("strategy", "method", "settings")
FACETS = (*SCENE, *TRAINING)
ORDERS = {
    "noise": list(FORMS),
    "partition": ["iid", "noniid-#label", "noniid-labeldir", "noniid-quantity"],  # the paper's
    "strategy": list(STRATEGIES),
    "method": list(METHODS),
}
# A setting goes into the label of the first of these that decides it, or else under `settings`.
DECIDERS = (("method",), ("strategy",), ("noise",), ("partition",), ("method", "strategy"))
FEW = 2


class Estimate(NamedTuple):
    mean: float
    deviation: float | None  # the sample's; None for one seed

    @classmethod
    def of(cls, values: Sequence[float]) -> Self:
        return cls(fmean(values), stdev(values) if len(values) > 1 else None)


@dataclass(frozen=True, eq=False)
class Pool:
    """Runs that differ only in seed."""

    traits: Traits
    runs: list[Run]
    extras: dict[str, list[str]]  # for each facet, the differing settings that its label shows

    def label(self, facet: str, name: str | None = None) -> str:
        name = self.traits.get(facet, "") if name is None else name
        return ", ".join(filter(None, [name, *self.extras[facet]]))

    def labels(self, facets: Iterable[str] = FACETS) -> dict[str, str]:
        return {facet: self.label(facet) for facet in facets}

    def rank(self, facets: Iterable[str] = FACETS) -> list[object]:
        return [rank(facet, self.label(facet)) for facet in facets]

    def estimate(self, measure: str = "accuracy_last10") -> Estimate:
        return Estimate.of([getattr(run.summary, measure) for run in self.runs])


@dataclass(frozen=True)
class Section:
    """The finished, or the unfinished, runs on one data set."""

    dataset: str
    is_finished: bool
    pools: list[Pool]
    usual: Traits  # what holds wherever a label does not say otherwise

    def varying(self, facets: Iterable[str] = FACETS) -> list[str]:
        return [facet for facet in facets if len({pool.label(facet) for pool in self.pools}) > 1]

    def subject(self) -> str:
        """Name what all runs share, since their labels leave it out."""
        fixed = self.pools[0].labels(facet for facet in FACETS if facet not in self.varying())
        names = (f"noise {v}" if (k, v) == ("noise", "unknown") else v for k, v in fixed.items())
        return ", ".join(filter(None, [self.dataset, *names]))


def sections_of(runs: Sequence[Run]) -> list[Section]:
    sorted_runs = defaultdict[tuple[bool, str], dict[object, tuple[Traits, list[Run]]]](dict)
    for run, traits in zip(runs, traits_of(runs), strict=True):
        pools = sorted_runs[not run.is_finished, traits["dataset"]]
        pools.setdefault(frozenset(traits.items()), (traits, []))[1].append(run)
    return [
        _section(dataset, not unfinished, list(pools.values()))
        for (unfinished, dataset), pools in sorted(sorted_runs.items())
    ]


def rank(facet: str, label: str) -> object:
    """Known names in their usual order, then the rest, with numbers by value."""
    order, name = ORDERS.get(facet, []), re.split("[=, ]", label)[0]
    parts = re.split(r"(\d+(?:\.\d+)?(?:e-\d+)?)", label)
    natural = [float(part) if index % 2 else part for index, part in enumerate(parts)]
    return order.index(name) if name in order else len(order), natural


def _section(dataset: str, is_finished: bool, members: list[tuple[Traits, list[Run]]]) -> Section:
    every = [traits for traits, _ in members]
    pools = [Pool(traits, runs, {facet: [] for facet in FACETS}) for traits, runs in members]
    keys = dict.fromkeys(key for traits in every for key in traits if key not in FACETS)
    values = {key: [_value(traits, key) for traits in every] for key in keys if key != "dataset"}
    homes = {key: _home(every, own) for key, own in values.items() if len(set(own) - {None}) > 1}
    are_few = list(homes.values()).count("settings") <= FEW
    usual = {}
    for key, own in values.items():
        is_spelt_out = homes.get(key) == "settings" and are_few
        common = None if is_spelt_out else _usual(key, [v for v in own if v is not None])
        if common and (key in homes or key not in MARKS):
            usual[key] = common
        for pool, value in zip(pools, own, strict=True):
            if key in homes and value and value != common:
                pool.extras[homes[key]].append(f"{key.rpartition(' ')[2]}={value}")
    return Section(dataset, is_finished, sorted(pools, key=Pool.rank), usual)


def _value(traits: Traits, key: str) -> str | None:
    """None where the key does not apply. A run's config leaves out an option that is unset."""
    owner = key.rpartition(" ")[0]
    return traits.get(key, "unset" if owner in (traits["method"], traits["strategy"]) else None)


def _home(every: Sequence[Traits], values: Sequence[str | None]) -> str:
    for facets in DECIDERS:
        names = [tuple(traits[facet] for facet in facets) for traits in every]
        if len(set(zip(names, values, strict=True))) == len(set(names)):
            return facets[0]
    return "settings"


def _usual(key: str, values: Sequence[str]) -> str | None:
    """The value that goes without saying: the default, or else that of most runs."""
    if key != "rounds" and DEFAULTS.get(key) in values:
        return DEFAULTS[key]
    value, count = Counter(values).most_common(1)[0]
    return value if 2 * count > len(values) else None
