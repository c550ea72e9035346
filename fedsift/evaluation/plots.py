"""The ROC, calibration and confusion plots of one evaluation."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.special import betaincinv
from sklearn.metrics import confusion_matrix, roc_curve

from fedsift.evaluation.bootstrap import TAILS, Predictions
from fedsift.evaluation.result import Evaluation
from fedsift.reports.plotting import COLOURS, DASHES, FAINT, INK, Chart, can_draw
from noisy_learning.metrics.counts import CONFIDENCE_BINS, Doubles

SIDE = 4.1  # inches
MOST_CURVES, MOST_IN_MATRIX, MOST_NUMBERED = 4, 30, 12
SAMPLES_A_BIN, FEWEST_BINS = 15, 3
LONGEST_NAME = 18
GRID = np.linspace(0, 1, 401)


def charts(found: Evaluation, ours: Predictions, alone: Predictions | None) -> Iterator[Chart]:
    if found.auroc is not None:
        yield _roc(found, ours, alone)
    yield _calibration(found, ours)
    yield _confusion(found, ours)


def _roc(found: Evaluation, ours: Predictions, alone: Predictions | None) -> Chart:
    figure, axes = _square("ROC", "1 - specificity", "Sensitivity")
    scores, names = list(found.per_class.values()), _names(found)
    ranked = [own for own, each in enumerate(scores) if each.auroc is not None]
    if len(scores) == 2:
        own = _positive(found)
        caption = f"Finding {list(found.per_class)[own]!r}. The dot is the decision in use."
        curves = {"The run's model": _curve(ours, own)}
        curves |= {"Alone": _curve(alone, own)} if alone else {}
        point = 1 - (scores[own].specificity or 0), scores[own].recall or 0
        axes.plot(*point, "o", color=INK, zorder=4, clip_on=False)
    else:
        caption = "Each class against the rest, averaged, and the classes with the lowest AUROC."
        curves = {"The run's model": _mean_curve(ours, ranked)}
        curves |= {"Alone": _mean_curve(alone, ranked)} if alone else {}
        worst = sorted(ranked, key=lambda own: scores[own].auroc or 0)[:MOST_CURVES]
        curves |= {f"Class {names[own]}": _curve(ours, own) for own in worst}
    for index, (label, curve) in enumerate(curves.items()):
        width = 1 if label.startswith("Class") else 2
        colour, dashes = COLOURS[index], DASHES[index % len(DASHES)]
        axes.plot(*curve, label=label, linewidth=width, color=colour, ls=dashes, clip_on=False)
    axes.legend(loc="lower right", frameon=True, edgecolor="none")
    return Chart("roc", caption, figure)


def _curve(predictions: Predictions, own: int) -> tuple[Doubles, Doubles]:
    alarms, found, _ = roc_curve(predictions.labels == own, predictions.probabilities[:, own])
    return alarms, found


def _mean_curve(predictions: Predictions, classes: list[int]) -> tuple[Doubles, Doubles]:
    found = np.mean([np.interp(GRID, *_curve(predictions, own)) for own in classes], axis=0)
    return np.r_[0, GRID], np.r_[0, found]


def _calibration(found: Evaluation, ours: Predictions) -> Chart:
    if len(found.per_class) == 2:
        own = _positive(found)
        stated, happened = ours.probabilities[:, own], ours.labels == own
        titles = f"Probability of {_names(found)[own]}", "Share with that label"
    else:
        stated, happened = ours.probabilities.max(1), ours.probabilities.argmax(1) == ours.labels
        titles = "Probability of the likeliest class", "Share with that label"
    figure, axes = _square("Calibration", *titles)
    count = min(max(len(stated) // SAMPLES_A_BIN, FEWEST_BINS), CONFIDENCE_BINS, len(stated))
    parts = np.array_split(stated.argsort(kind="stable"), count)
    sizes, hits = np.array([(len(part), happened[part].sum()) for part in parts]).T
    means = [stated[part].mean() for part in parts]
    low, high = (betaincinv(hits + 0.5, sizes - hits + 0.5, tail) for tail in TAILS)
    axes.vlines(means, low, high, color=COLOURS[0], alpha=0.4)
    axes.plot(means, hits / sizes, "o-", color=COLOURS[0], ms=4, clip_on=False)
    caption = (
        "Each dot is an equal share of the samples, with a 95% interval that takes them as "
        "independent. A calibrated model lies on the diagonal. At this sample size even that shows "
        f"a calibration error of about {found.calibration_floor:.3f}."
    )
    return Chart("calibration", caption, figure)


def _confusion(found: Evaluation, ours: Predictions) -> Chart:
    caption, classes = "Counts, shaded by their share of the label's samples.", len(found.per_class)
    matrix = confusion_matrix(ours.labels, ours.predicted, labels=np.arange(classes))
    shown = np.flatnonzero(matrix.sum(0) + matrix.sum(1))
    if len(shown) > MOST_IN_MATRIX:
        mistakes = matrix - np.diag(matrix.diagonal())
        worst = np.argsort(-mistakes, axis=None, kind="stable")[: MOST_IN_MATRIX // 2]
        shown = np.unique(np.unravel_index(worst, matrix.shape))
        caption += " Only the classes of the commonest mistakes are shown."
    cells = np.ix_(shown, shown)
    shares = matrix[cells] / np.maximum(matrix.sum(1)[shown, None], 1)
    is_small, every = len(shown) <= MOST_NUMBERED, _names(found)
    figure = Figure((SIDE * (1 if is_small else 1.7),) * 2, layout="constrained")
    axes, names = figure.add_subplot(), [every[own] for own in shown]
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    axes.set(title="Confusion matrix", xlabel="Predicted", ylabel="Label")
    axes.set_xticks(range(len(shown)), names, rotation=90 if sum(map(len, names)) > 30 else 0)
    axes.set_yticks(range(len(shown)), names)
    for (row, column), number in np.ndenumerate(matrix[cells]):
        if number or len(shown) <= 4:
            colour, size = "white" if shares[row, column] > 0.6 else INK, 9 if len(shown) < 7 else 7
            axes.text(column, row, str(number), color=colour, size=size, ha="center", va="center")
    return Chart("confusion", caption, figure)


def _square(title: str, x: str, y: str) -> tuple[Figure, Axes]:
    figure = Figure((SIDE, SIDE), layout="constrained")
    axes = figure.add_subplot()
    axes.set(title=title, xlabel=x, ylabel=y, xlim=(0, 1), ylim=(0, 1), aspect="equal")
    axes.plot((0, 1), (0, 1), color=FAINT, linewidth=1, zorder=1)
    axes.grid(True)
    return figure, axes


def _positive(found: Evaluation) -> int:
    """Of two classes, the one with a threshold, or else the rarer."""
    names = list(found.per_class)
    if found.threshold:
        return names.index(found.threshold.positive)
    return 1 - names.index(found.majority_class)


def _names(found: Evaluation) -> list[str]:
    """A name that the font cannot write is shown as its number."""
    short = (n if len(n) <= LONGEST_NAME else f"{n[: LONGEST_NAME - 1]}…" for n in found.per_class)
    return [name if can_draw(name) else f"#{number}" for number, name in enumerate(short, 1)]
