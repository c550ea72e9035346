from itertools import combinations, product

import matplotlib
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg

from fedsift.reports import figures
from fedsift.reports.figures import scene_figure
from fedsift.reports.loading import SceneFacts
from fedsift.reports.paper import compare
from fedsift.reports.plotting import plot_style
from noisy_learning.methods import METHODS
from tests.reports.writers import PAPER, facts, made_run, section_of

pytestmark = pytest.mark.filterwarnings("error::UserWarning")  # a missing glyph, a failed layout


@pytest.fixture(autouse=True)
def _style():
    with plot_style():
        yield


def drawn_texts(figure, monkeypatch):
    """Return what is written, after checking that all of it is inside and none of it overlaps."""
    boxes, draw = {}, matplotlib.text.Text.draw

    def noting(text, renderer):
        if text.get_visible() and text.get_text():
            boxes[text] = text.get_window_extent(renderer)
        draw(text, renderer)

    monkeypatch.setattr(matplotlib.text.Text, "draw", noting)
    FigureCanvasAgg(figure).draw()
    assert [(a, b) for a, b in combinations(boxes, 2) if boxes[a].overlaps(boxes[b])] == []
    inside = figure.bbox.padded(1).contains
    assert [text for text, box in boxes.items() if not (inside(*box.p0) and inside(*box.p1))] == []
    return [text.get_text() for text in boxes]


def test_a_leaderboard_stays_legible(monkeypatch):
    grid = product(
        METHODS, ["weighted-fedavg", "chunked"], ["local-sym=0.3,0.5", "global-asym=0.4"]
    )
    runs = [made_run(scene=facts(noise=noise), method=m, strategy=s) for m, s, noise in grid]

    drawn = [chart.figure for chart in figures.by_round(section_of(*runs), {})]

    assert set(METHODS) <= {text for figure in drawn for text in drawn_texts(figure, monkeypatch)}
    for axes in (axes for figure in drawn for axes in figure.axes):
        for look in ("get_color", "get_marker"):
            assert len({getattr(line, look)() for line in axes.lines}) == 4


@pytest.mark.parametrize("count", [8, 9], ids=["in the legend", "as titles"])
def test_long_labels_and_costs_that_are_far_apart_stay_legible(count, monkeypatch):
    runs = [made_run(method=f"_own.module:{'W' * 8 * n}", lr=n + 1) for n in range(count)]
    runs[0].lines[:] = [line.model_copy(update={"samples": 10**8}) for line in runs[0].lines]

    chart = next(figures.by_cost(section_of(*runs)))

    assert sum(t.startswith("_own") for t in drawn_texts(chart.figure, monkeypatch)) == count
    assert chart.figure.axes[0].get_xscale() == "log"


@pytest.mark.parametrize(("clients", "classes"), [(100, 100), (1, 15), (15, 2)])
def test_a_scene_stays_legible(clients, classes, monkeypatch):
    names = [f"the long name of class {n}" for n in range(classes)]
    scene = facts(noise="global-sym=0.4", clients=clients, classes=names)

    texts = drawn_texts(scene_figure(SceneFacts(scene, [0.4] * clients)), monkeypatch)

    assert {"client-0", "Wrong labels (%)", "nominal"} <= set(texts)


def test_text_is_literal_whatever_the_user_has_configured(monkeypatch):
    with matplotlib.rc_context({"text.usetex": True}), plot_style():
        figure = scene_figure(SceneFacts(facts(clients=1, classes=[r"$\nope$", "猫", "a\nb"])))

        assert {r"$\nope$", "#1", "#2"} <= set(drawn_texts(figure, monkeypatch))


def test_curves_are_means_over_seeds_against_what_was_spent_so_far():
    section = section_of(made_run([0.2, 0.4]), made_run([0.4, 0.8], seed=2))

    lines = {chart.name: chart.figure.axes[0].lines[0] for chart in figures.by_cost(section)}

    assert {name: list(line.get_xdata()) for name, line in lines.items()} == {
        "accuracy-by-samples": [600, 1200],
        "accuracy-by-bytes": [4000, 8000],
        "accuracy-by-seconds": [1.5, 3],
    }
    assert lines["accuracy-by-bytes"].get_ydata() == pytest.approx([30, 60])


@pytest.mark.parametrize(("lr", "levels"), [(0.01, [99.17]), (0.1, [])])
def test_the_papers_result_is_drawn_only_beside_its_own_protocol(lr, levels):
    section = section_of(made_run(lr=lr, rounds=500, **PAPER))

    (chart,) = figures.by_round(section, compare(section.pools))

    assert [line.get_ydata()[0] for line in chart.figure.axes[0].lines[1:]] == pytest.approx(levels)


@pytest.mark.parametrize(
    ("ratios", "partitions", "names"),
    [
        ([0.4], ["iid"], []),
        ([0.4], ["iid", "noniid-#label=3"], ["drop-ratio"]),
        ([0.2, 0.4], ["noniid-#label=3"], ["accuracy-by-noise"]),
        ([0.2, 0.4, 0.6], ["iid"], ["accuracy-by-noise", "sensitivity"]),
    ],
)
def test_a_figure_needs_its_data(ratios, partitions, names):
    scenes = [facts(partition=p, noise=f"global-sym={r}") for r, p in product(ratios, partitions)]

    section = section_of(*(made_run(scene=scene) for scene in scenes))

    assert [chart.name for chart in figures.by_noise(section)] == names


def test_realised_noise_is_counted_and_needs_a_nominal_rate():
    scene = SceneFacts(facts(noise="local-sym=0.2,0.4", clients=2), [0.25, 0.35])

    (chart,) = figures.realised_noise([scene])

    _, whole, clients = chart.figure.axes[0].lines
    assert whole.get_xydata().tolist() == [[0.3, 0.4]]
    assert clients.get_xydata().tolist() == [[0.25, 0.4], [0.35, 0.4]]
    assert list(figures.realised_noise([SceneFacts(facts(noise="real=worst"))])) == []
