"""The figures about runs and noise. Each is drawn only if there is data for it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from fedsift.reports.arrangement import Line
from fedsift.reports.canvas import Chart
from fedsift.reports.derived import CLEAN, drop_ratios, level_of, noise_curves
from fedsift.reports.material import SceneFacts
from fedsift.reports.panels import Axis, line_charts
from fedsift.reports.paper import Comparison
from fedsift.reports.pooling import Pool, Section

ROUND, ACCURACY = Axis("Round", is_whole=True), Axis("Accuracy (%)")
RATIO = Axis("Nominal noise ratio", shows_zero=True)
COSTS = {
    "samples": Axis("Samples trained on", unit=""),
    "bytes": Axis("Bytes sent, both ways", unit="B"),
    "seconds": Axis("Seconds"),
}
WIDE = 10  # totals that are this many times apart get a logarithmic axis


def by_round(section: Section, paper: Mapping[Pool, Comparison]) -> Iterator[Chart]:
    lines = [
        replace(_curve(pool, "accuracy", 100), level=_papers_level(paper.get(pool)))
        for pool in section.pools
    ]
    caption = f"Accuracy against rounds on {section.subject()}.{_bands(section)}"
    if rounds := {paper[p].published.rounds for p in section.pools if _papers_level(paper.get(p))}:
        after = " or ".join(map(str, sorted(rounds)))
        caption += f" A dotted rule is where the FedNoisy paper ends, after {after} rounds."
    yield from line_charts("accuracy-by-round", caption, lines, ROUND, ACCURACY)


def by_cost(section: Section) -> Iterator[Chart]:
    for cost, axis in COSTS.items():
        lines = [
            replace(_curve(pool, "accuracy", 100), x=np.cumsum(_curve(pool, cost).y).tolist())
            for pool in section.pools
        ]
        if totals := [line.x[-1] for line in lines if line.x[-1]]:
            is_log = max(totals) > WIDE * min(totals) and all(line.x[0] > 0 for line in lines)
            caption = f"Accuracy against {cost} on {section.subject()}."
            if cost == "seconds":
                caption += " Times depend on each run's machine, and on what else it was doing."
            x = replace(axis, is_log=is_log)
            yield from line_charts(f"accuracy-by-{cost}", caption, lines, x, ACCURACY)


def update_norms(section: Section) -> Iterator[Chart]:
    lines = [_curve(pool, "update_norm") for pool in section.pools]
    norms = [norm for line in lines for norm in line.y]
    y = Axis("Update norm", is_log=max(norms) > WIDE**2 * min(norms) > 0)
    if y.is_log:  # a band may reach below zero
        lines = [replace(line, deviation=None) for line in lines]
    caption = (
        f"How far the global parameters move in each round, on {section.subject()}. "
        "The FedNoisy paper calls this the gradient norm."
    )
    yield from line_charts("update-norm", caption, lines, ROUND, y)


def by_noise(section: Section) -> Iterator[Chart]:
    accuracies, sensitivities, drops = [], [], []
    ratios = drop_ratios(section.pools)
    for curve in noise_curves(section.pools):
        labels, estimates = curve.labels(), [pool.estimate() for pool in curve.points.values()]
        if len(estimates) > 1:
            means = [100 * estimate.mean for estimate in estimates]
            deviations = [100 * (estimate.deviation or 0) for estimate in estimates]
            accuracies.append(Line(labels, list(curve.points), means, deviations))
        if len(slopes := curve.sensitivity()) > 1:
            sensitivities.append(Line(labels, list(slopes), list(slopes.values())))
        if own := {ratio: ratios[pool] for ratio, pool in curve.points.items() if pool in ratios}:
            drops.append(Line(labels, list(own), list(own.values())))
    figures = {
        "accuracy-by-noise": (accuracies, "Last-10 accuracy (%)", "against the noise ratio"),
        "sensitivity": (
            sensitivities,
            "Sensitivity",
            "to noise: the last-10 accuracy lost up to the next ratio, divided by the step,",
        ),
        "drop-ratio": (
            drops,
            "Drop ratio",
            "from IID: the share of the IID last-10 accuracy that a partition loses,",
        ),
    }
    for name, (lines, title, meaning) in figures.items():
        caption = f"{title} {meaning} on {section.subject()}.{_sole_labels(lines, section)}"
        yield from line_charts(name, caption, lines, RATIO, Axis(title))


def realised_noise(scenes: Sequence[SceneFacts]) -> Iterator[Chart]:
    points = defaultdict[tuple[str, ...], list[tuple[float, float]]](list)
    dots = defaultdict[tuple[str, ...], list[tuple[float, float]]](list)
    for scene in scenes:
        level, shares = level_of(str(scene.recipe.get("noise"))), scene.wrong_shares
        if level and level.kind != CLEAN and shares:
            key = scene.inspection.dataset, str(scene.recipe.get("partition")), level.kind
            points[key].append((level.ratio, scene.wrong_share))
            dots[key] += zip(scene.rates or [], shares, strict=False)
    lines = [
        Line(
            dict(zip(("dataset", "partition", "noise"), key, strict=True)),
            *_columns(own),
            dots=_columns(dots[key]),
        )
        for key, own in points.items()
    ]
    caption = "Realised against nominal noise. A hollow marker is a scene"
    caption += ", and a small one is a client." if any(dots.values()) else "."
    y = Axis("Share of labels that are wrong")
    yield from line_charts("realised-noise", caption, lines, RATIO, y, scatter=True)


def _columns(pairs: Sequence[tuple[float, float]]) -> tuple[list[float], list[float]]:
    return [x for x, _ in pairs], [y for _, y in pairs]


def _curve(pool: Pool, measure: str, scale: float = 1) -> Line:
    values = scale * np.array([[getattr(line, measure) for line in r.lines] for r in pool.runs])
    deviation = values.std(axis=0, ddof=1).tolist() if len(values) > 1 else None
    rounds = range(1, values.shape[1] + 1)
    return Line(pool.labels(), rounds, values.mean(axis=0).tolist(), deviation)


def _papers_level(comparison: Comparison | None) -> float | None:
    """The paper's result, for a curve that is the paper's as far as it goes."""
    if comparison and comparison.differences.keys() <= {"rounds", "seeds"}:
        return 100 * comparison.published.accuracy.mean
    return None


def _bands(section: Section) -> str:
    has_bands = any(len(pool.runs) > 1 for pool in section.pools)
    return " Lines are means over seeds, and bands one deviation either way." if has_bands else ""


def _sole_labels(lines: Sequence[Line], section: Section) -> str:
    """Name what these lines share, if other runs of the section do not."""
    values = ({line.labels[facet] for line in lines} for facet in section.varying())
    shared = ", ".join(label for own in values if len(own) == 1 for label in own if label)
    return f" Shown: {shared}." if shared else ""
