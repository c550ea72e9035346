"""Pooling runs over seeds, and naming each pool by what sets it apart.

A run's factors are all that matters about it, as text. Runs with equal factors differ only in seed.
The facets are the five parts of a label; every other factor that varies is shown under one of them.
"""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean, stdev
from typing import NamedTuple

from natsort import natsort_keygen, ns

from fed_protocol.settings import MOVABLE, Settings
from fedsift.reports.loading import Run
from noisy_data.schema.input_types import IMAGES, TABLE
from noisy_data.synthesis.noise import FORMS
from noisy_learning.methods import METHODS
from strategies import STRATEGIES

Factors = dict[str, str]
Key = tuple[str, ...]  # a label for each of some facets
Scalar = str | int | float

UNKNOWN = "unknown"
SETTINGS = Settings().model_dump()
INCIDENTAL = {*MOVABLE, "out", "force", "seed", "threads"} - {"rounds"}
RECIPE = {"samples": "all", "holdout": "0", "split-on": "clean"}
# Factors that only tell runs apart, and are not worth showing where all runs share them.
TIEBREAKERS = ("noise-table", "data", "test-set", "repeat", "first-planned")
NO_TIEBREAKERS = dict.fromkeys(TIEBREAKERS, "")
DEFAULTS = {key: str(value) for key, value in SETTINGS.items()} | RECIPE | NO_TIEBREAKERS
DEFAULTS["precision"] = "fp32"
OWN_DATA = (IMAGES, TABLE)  # the seed may draw its test set, so only its outline identifies it
STEP_STRATEGIES = ("chunked", "semi-centralized")
WITHOUT_BATCH_NORM = ("cnn", "linear", "mlp", "vgg11", "vgg13", "vgg16", "vgg19")

SCENE, TRAINING = ("noise", "partition"), ("strategy", "method", "settings")
FACETS = (*SCENE, *TRAINING)
ORDERS = {
    "noise": list(FORMS),
    "partition": ["iid", "noniid-#label", "noniid-labeldir", "noniid-quantity"],  # the paper's
    "strategy": list(STRATEGIES),
    "method": list(METHODS),
}
# A setting goes into the label of the first of these that decides it, or else under `settings`.
EXPLAINING_FACETS = (("method",), ("strategy",), ("noise",), ("partition",), ("method", "strategy"))
MAX_SPELT_OUT = 2  # so few varying settings are in every label, even at their defaults
NATURAL_ORDER = natsort_keygen(alg=ns.FLOAT)


def _factors_of(runs: Sequence[Run]) -> list[Factors]:
    """An option's key is its owner and its name, as in `gce q`."""
    every = [NO_TIEBREAKERS | _of_scene(run) | _of_training(run) for run in runs]
    _mark_other_sources(runs, every)
    seen = Counter[object]()
    for run, factors in zip(runs, every, strict=True):
        # The same seeds again would pass for another seed, and shrink the deviation.
        same = (*sorted(factors.items()), run.seed, run.config.scene_checksum)
        seen[same] += 1
        factors["repeat"] = str(seen[same]) if seen[same] > 1 else ""
    return every


def _of_scene(run: Run) -> Factors:
    config = run.config
    scored_on = run.evaluated_on or ("test" if run.scene else UNKNOWN)
    factors = {"dataset": config.task.dataset, "scored-on": scored_on}
    if run.scene is None:
        folder = Path(config.settings.get("scene") or "").name
        data = _digest(config.scene_checksum, sorted(config.sizes.items()), config.task)
        return factors | {
            "partition": f"scene {folder}" if folder else "deployment",
            "noise": UNKNOWN,
            "clients": str(len(config.sizes) or UNKNOWN),
            "data": data,
        }
    recipe = {key.replace("_", "-"): value for key, value in run.scene.recipe.items()}
    table = recipe.get("map") or recipe.get("matrix")
    columns = [column.name for column in config.task.columns]
    outline = config.task.classes, columns or config.task.shape, run.scene.inspection.test_size
    return (
        factors
        | RECIPE
        | {key: str(v) for key, v in recipe.items() if key != "seed" and isinstance(v, Scalar)}
        | {key: str(recipe.get(key, UNKNOWN)) for key in ("partition", "noise")}
        | {"clients": str(len(run.scene.inspection.clients))}
        | {"noise-table": _digest(table) if table else ""}
        | {"data": _digest(*outline) if config.task.dataset in OWN_DATA else ""}
    )


def _of_training(run: Run) -> Factors:
    settings = SETTINGS | run.config.settings
    factors = {key: str(value) for key, value in settings.items() if key not in INCIDENTAL}
    factors["precision"] = _precision(run)
    for owner in ("strategy", "method"):
        for pair in filter(None, factors.pop(f"{owner}-options").split(",")):
            name, _, value = pair.partition("=")
            factors[f"{factors[owner]} {name}"] = value
    if factors["strategy"] not in STEP_STRATEGIES and ":" not in factors["strategy"]:
        del factors["window"], factors["order"]
    if factors["model"] in WITHOUT_BATCH_NORM:
        del factors["norm"]
    if (weights := Path(factors["init-weights"])).parent != Path():
        factors["init-weights"] = f"{weights.name} ({_digest(str(weights))})"
    if probe := factors["fine-tune"]:
        factors["fine-tune"] = Path(probe).name
    has_schedule = (factors["method"], factors["lr-schedule"]) != ("ce", "constant")
    if has_schedule and run.config.horizon != settings["rounds"]:
        factors["first-planned"] = str(run.config.horizon)
    if not run.is_finished:
        factors["rounds"] = run.progress
    return factors


def _precision(run: Run) -> str:
    """As it was, where the run says. A resume on another device may have changed it."""
    settings = SETTINGS | run.config.settings
    if used := run.config.resolved.get("precision"):
        return " and ".join(sorted(used))
    if settings["precision"] != "auto":
        return str(settings["precision"])
    if not (run.scene or settings["scene"]):
        return "each client's own"
    return "auto, on a GPU" if "cuda" in str(settings["device"]) else "fp32"


def _mark_other_sources(runs: Sequence[Run], every: Sequence[Factors]) -> None:
    """One recipe gives other data from another copy of a data set, such as a JPEG one."""
    tests, checksums = defaultdict[str, set[str]](set), defaultdict[object, set[str]](set)
    known = [(run.scene, factors) for run, factors in zip(runs, every, strict=True) if run.scene]
    for scene, factors in known:
        tests[factors["dataset"]] |= {scene.test} - {""}
        recipe = str(scene.recipe), factors["clients"], factors["data"]
        checksums[recipe].add(scene.inspection.checksum)
    for scene, factors in known:
        if len(tests[factors["dataset"]]) > 1 and factors["dataset"] not in OWN_DATA:
            factors["test-set"] = scene.test[:6] or UNKNOWN
        elif len(checksums[str(scene.recipe), factors["clients"], factors["data"]]) > 1:
            factors["data"] = scene.inspection.checksum[:6]


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:6]


class Estimate(NamedTuple):
    mean: float
    deviation: float | None  # the sample's; None for one seed


@dataclass(frozen=True, eq=False)
class Pool:
    """Runs that differ only in seed."""

    factors: Factors
    runs: list[Run] = field(default_factory=list)
    # For each facet, the differing settings that its label shows.
    extras: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    def label(self, facet: str, name: str | None = None) -> str:
        name = self.factors.get(facet, "") if name is None else name
        return ", ".join(filter(None, [name, *self.extras[facet]]))

    def labels(self, facets: Iterable[str] = FACETS) -> dict[str, str]:
        return {facet: self.label(facet) for facet in facets}

    def key(self, facets: Iterable[str]) -> Key:
        return tuple(map(self.label, facets))

    def rank(self, facets: Iterable[str] = FACETS) -> list[object]:
        return [rank(facet, self.label(facet)) for facet in facets]

    def estimate(self, measure: str = "accuracy_last10") -> Estimate:
        values = [getattr(run.summary, measure) for run in self.runs]
        return Estimate(fmean(values), stdev(values) if len(values) > 1 else None)

    def known(self, measure: str) -> Estimate | None:
        """None if a run lacks the score, as one from an earlier release does."""
        is_known = all(getattr(run.summary, measure) is not None for run in self.runs)
        return self.estimate(measure) if is_known else None


@dataclass(frozen=True)
class Section:
    """The finished, or the unfinished, runs on one data set."""

    dataset: str
    is_finished: bool
    pools: list[Pool]
    usual: Factors  # what holds wherever a label does not say otherwise

    def varying(self, facets: Iterable[str] = FACETS) -> list[str]:
        return [facet for facet in facets if len({pool.label(facet) for pool in self.pools}) > 1]

    def subject(self) -> str:
        """Name what all runs share, since their labels leave it out."""
        fixed = self.pools[0].labels(facet for facet in FACETS if facet not in self.varying())
        names = (f"noise {v}" if (k, v) == ("noise", "unknown") else v for k, v in fixed.items())
        return ", ".join(filter(None, [self.dataset, *names]))


def sections_of(runs: Sequence[Run]) -> list[Section]:
    """Pool the runs, and sort the pools into sections, the finished ones first."""
    sections = defaultdict[tuple[bool, str], dict[object, Pool]](dict)
    for run, factors in zip(runs, _factors_of(runs), strict=True):
        pools = sections[not run.is_finished, factors["dataset"]]
        pools.setdefault(frozenset(factors.items()), Pool(factors)).runs.append(run)
    return [
        _section(dataset, not unfinished, list(pools.values()))
        for (unfinished, dataset), pools in sorted(sections.items())
    ]


def rank(facet: str, label: str) -> object:
    """Known names in their usual order, then the rest, with numbers by value."""
    order, name = ORDERS.get(facet, []), re.split("[=, ]", label)[0]
    return order.index(name) if name in order else len(order), NATURAL_ORDER(label)


def _section(dataset: str, is_finished: bool, pools: list[Pool]) -> Section:
    every = [pool.factors for pool in pools]
    keys = dict.fromkeys(key for factors in every for key in factors if key not in FACETS)
    values = {key: [_value(factors, key) for factors in every] for key in keys if key != "dataset"}
    shown_under = {
        key: _facet_for(every, own) for key, own in values.items() if len(set(own) - {None}) > 1
    }
    are_few = list(shown_under.values()).count("settings") <= MAX_SPELT_OUT
    usual = {}
    for key, own in values.items():
        is_spelt_out = shown_under.get(key) == "settings" and are_few
        common = None if is_spelt_out else _usual(key, [v for v in own if v is not None])
        if common and (key in shown_under or key not in TIEBREAKERS):
            usual[key] = common
        for pool, value in zip(pools, own, strict=True):
            if key in shown_under and value and value != common:
                pool.extras[shown_under[key]].append(f"{key.rpartition(' ')[2]}={value}")
    return Section(dataset, is_finished, sorted(pools, key=Pool.rank), usual)


def _value(factors: Factors, key: str) -> str | None:
    """None where the key does not apply. A run's config leaves out an option that is unset."""
    owner = key.rpartition(" ")[0]
    return factors.get(key, "unset" if owner in (factors["method"], factors["strategy"]) else None)


def _facet_for(every: Sequence[Factors], values: Sequence[str | None]) -> str:
    for facets in EXPLAINING_FACETS:
        names = [tuple(factors[facet] for facet in facets) for factors in every]
        if len(set(zip(names, values, strict=True))) == len(set(names)):
            return facets[0]
    return "settings"


def _usual(key: str, values: Sequence[str]) -> str | None:
    """The value that goes without saying: the default, or else that of most runs."""
    if key != "rounds" and DEFAULTS.get(key) in values:
        return DEFAULTS[key]
    value, count = Counter(values).most_common(1)[0]
    return value if 2 * count > len(values) else None
