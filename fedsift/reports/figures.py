"""The figures about runs, noise and scenes. Each is drawn only if there is data for it."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from fedsift.reports.loading import SceneFacts
from fedsift.reports.paper import Comparison
from fedsift.reports.plotting import COLOURS, INK, Axis, Chart, Line, can_draw, line_charts, wrapped
from fedsift.reports.pooling import Pool, Section
from fedsift.reports.robustness import CLEAN, WITH_A_RATIO, drop_ratios, level_of, noise_curves

ROUND, ACCURACY = Axis("Round", is_whole=True), Axis("Accuracy (%)")
RATIO = Axis("Nominal noise ratio", shows_zero=True)
COSTS = {
    "samples": Axis("Samples trained on", unit=""),
    "bytes": Axis("Bytes sent, both ways", unit="B"),
    "seconds": Axis("Seconds"),
}
WIDE = 10  # totals that are this many times apart get a logarithmic axis

# A scene's figure
MAX_TICKS, MAX_ANNOTATED, LONGEST_NAME = 25, 15, 20
WIDTH = 10.0
DARK = 0.65  # from this far up the colour scale, counts are written in white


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

    def charts(name: str, lines: list[Line], title: str, meaning: str) -> Iterator[Chart]:
        caption = f"{title} {meaning} on {section.subject()}.{_sole_labels(lines, section)}"
        return line_charts(name, caption, lines, RATIO, Axis(title))

    meaning = "against the noise ratio"
    yield from charts("accuracy-by-noise", accuracies, "Last-10 accuracy (%)", meaning)
    meaning = "to noise: the last-10 accuracy lost up to the next ratio, divided by the step,"
    yield from charts("sensitivity", sensitivities, "Sensitivity", meaning)
    meaning = "from IID: the share of the IID last-10 accuracy that a partition loses,"
    yield from charts("drop-ratio", drops, "Drop ratio", meaning)


def realised_noise(scenes: Sequence[SceneFacts]) -> Iterator[Chart]:
    alike = defaultdict[tuple[str, str, str], list[tuple[float, SceneFacts]]](list)
    for scene in scenes:
        level = level_of(str(scene.recipe.get("noise")))
        if level and level.kind != CLEAN and scene.wrong_shares:
            key = scene.inspection.dataset, str(scene.recipe.get("partition")), level.kind
            alike[key].append((level.ratio, scene))
    lines = []
    for key, own in alike.items():
        labels = dict(zip(("dataset", "partition", "noise"), key, strict=True))
        ratios, shares = [ratio for ratio, _ in own], [scene.wrong_share for _, scene in own]
        nominal = [rate for _, scene in own for rate in scene.rates or []]
        realised = [share for _, s in own if s.rates for share in s.wrong_shares or []]
        lines.append(Line(labels, ratios, shares, dots=(nominal, realised)))
    has_clients = any(line.dots and line.dots[0] for line in lines)
    caption = "Realised against nominal noise. A hollow marker is a scene"
    caption += ", and a small one is a client." if has_clients else "."
    y = Axis("Share of labels that are wrong")
    yield from line_charts("realised-noise", caption, lines, RATIO, y, scatter=True)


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


def describe_scene(scene: SceneFacts) -> str:
    recipe = {"dataset": scene.inspection.dataset} | scene.recipe
    names = [str(recipe.pop(key)) for key in ("dataset", "partition", "noise") if key in recipe]
    clients = len(scene.inspection.clients)
    names.append(f"{clients:,} client{'s' * (clients > 1)}")
    names += [f"{key}={recipe[key]}" for key in ("samples", "holdout", "seed") if key in recipe]
    if recipe.get("split_on") == "corrupted":
        names.append("split-on=corrupted")
    return ", ".join(names)


def scene_figure(scene: SceneFacts) -> Figure:
    clients, shares = scene.inspection.clients, scene.wrong_shares
    height = 2.6 + 0.22 * min(len(clients), MAX_TICKS)
    figure = Figure((WIDTH, height), layout="constrained")
    figure.suptitle(wrapped(describe_scene(scene), WIDTH - 1), fontsize="medium")
    ratios = [4, 1, 1] if shares else [4, 1]
    grid = {"width_ratios": ratios, "wspace": 0.05}
    mix, size, *noise = figure.subplots(1, len(ratios), sharey=True, gridspec_kw=grid)
    _draw_mix(figure, mix, scene)
    _draw_bars(size, [client.size for client in clients], "Samples", COLOURS[-1])
    size.xaxis.set_major_formatter(EngFormatter(sep=""))
    if shares:
        _draw_bars(noise[0], [100 * share for share in shares], "Wrong labels (%)", COLOURS[1])
        if scene.rates and str(scene.recipe.get("noise")).startswith(WITH_A_RATIO):
            nominal, size_pt = 100 * np.array(scene.rates), min(9, 300 / len(clients))
            noise[0].plot(nominal, range(len(clients)), "|", color=INK, ms=size_pt, label="nominal")
            noise[0].legend(loc="lower center", bbox_to_anchor=(0.5, 1), markerscale=9 / size_pt)
    return figure


def _draw_mix(figure: Figure, axes: Axes, scene: SceneFacts) -> None:
    facts = scene.inspection
    counts = np.array([client.class_counts for client in facts.clients])
    mix = 100 * counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    top = max(mix.max(), min(100, 400 / len(facts.classes)))  # an even mix should look even
    image = axes.imshow(mix, cmap="Blues", vmin=0, vmax=top, aspect="auto", interpolation="nearest")
    figure.colorbar(image, ax=axes, label="Share of the client's labels (%)", pad=0.02, aspect=30)
    axes.set_yticks(*_ticks([client.name for client in facts.clients]))
    places, names = _ticks(facts.classes)
    is_crowded = len(names) * (max(map(len, names)) + 1) > 60
    axes.set_xticks(places, names, rotation=90 if is_crowded else 0)
    axes.set_xlabel("Given label")
    if is_crowded:
        figure.set_figheight(figure.get_figheight() + 0.07 * max(map(len, names)))
    if max(counts.shape) <= MAX_ANNOTATED:
        for row, column in np.argwhere(counts):
            colour = "white" if mix[row, column] > DARK * top else INK
            count = counts[row, column]
            text = str(count) if count < 10_000 else EngFormatter(places=0, sep="")(count)
            axes.text(
                column, row, text, ha="center", va="center", color=colour, size=7, in_layout=False
            )


def _draw_bars(axes: Axes, values: Sequence[float], title: str, colour: str) -> None:
    if len(values) <= MAX_TICKS:
        axes.barh(range(len(values)), values, color=colour)
    else:  # one shape, since thin bars shimmer and thousands are slow
        edges = np.arange(len(values) + 1) - 0.5
        axes.stairs(values, edges, orientation="horizontal", fill=True, color=colour)
    axes.set_xlabel(title)
    axes.tick_params(left=False)
    axes.xaxis.set_major_locator(MaxNLocator(3, integer=True))
    axes.grid(True, axis="x")
    if not any(values):
        axes.set_xlim(0, 100)


def _ticks(names: Sequence[str]) -> tuple[range, list[str]]:
    """Every name, or evenly spaced ones. One that the font cannot write goes by its number."""
    places = range(0, len(names), math.ceil(len(names) / MAX_TICKS))
    return places, [_short(names[at]) if can_draw(names[at]) else f"#{at}" for at in places]


def _short(name: str) -> str:
    half = LONGEST_NAME // 2
    return name if len(name) <= LONGEST_NAME else f"{name[:half]}…{name[1 - half :]}"
