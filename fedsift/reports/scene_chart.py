"""One scene's figure: each client's class mix, size and noise."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from fedsift.reports.canvas import COLOURS, INK, can_draw, wrapped
from fedsift.reports.material import SceneFacts

MOST_TICKS, MOST_ANNOTATED, LONGEST_NAME = 25, 15, 20
WIDTH = 10.0
DARK = 0.65  # from this far up the colour scale, counts are written in white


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
    height = 2.6 + 0.22 * min(len(clients), MOST_TICKS)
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
        if scene.rates and _states_rates(scene):
            nominal, size_pt = 100 * np.array(scene.rates), min(9, 300 / len(clients))
            noise[0].plot(nominal, range(len(clients)), "|", color=INK, ms=size_pt, label="nominal")
            noise[0].legend(loc="lower center", bbox_to_anchor=(0.5, 1), markerscale=9 / size_pt)
    return figure


def _states_rates(scene: SceneFacts) -> bool:
    return str(scene.recipe.get("noise")).startswith(("global-", "local-", "share-"))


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
    if max(counts.shape) <= MOST_ANNOTATED:
        for row, column in np.argwhere(counts):
            colour = "white" if mix[row, column] > DARK * top else INK
            count = counts[row, column]
            text = str(count) if count < 10_000 else EngFormatter(places=0, sep="")(count)
            axes.text(
                column, row, text, ha="center", va="center", color=colour, size=7, in_layout=False
            )


def _draw_bars(axes: Axes, values: Sequence[float], title: str, colour: str) -> None:
    if len(values) <= MOST_TICKS:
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
    places = range(0, len(names), math.ceil(len(names) / MOST_TICKS))
    return places, [_short(names[at]) if can_draw(names[at]) else f"#{at}" for at in places]


def _short(name: str) -> str:
    half = LONGEST_NAME // 2
    return name if len(name) <= LONGEST_NAME else f"{name[:half]}…{name[1 - half :]}"
