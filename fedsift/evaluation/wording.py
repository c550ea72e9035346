"""An evaluation as sentences and rows of text, for the terminal and the page alike."""

from fed_protocol.run_format import HOLDOUT
from fedsift.evaluation.result import Evaluation, Interval, Joining
from noisy_learning.metrics.scores import CLASS_MEASURES, MEASURES

Rows = list[list[str]]  # the headings first

PLAIN_NUMBERS = ("auroc", "calibration_error")  # the others are shown in percent
VERDICTS = {
    "helped": "Joining helped.",
    "hurt": "Joining did not help: alone did better.",
    "unclear": "These samples cannot tell whether joining helped.",
}


def subject(found: Evaluation) -> str:
    part = "held-out samples" if found.evaluated_on == HOLDOUT else "samples"
    groups = f" in {found.groups:,} groups" if found.groups else ""
    return (
        f"Scored on {found.samples:,} {part}{groups} of {found.shard}. In brackets are 95% "
        f"bootstrap intervals, drawn by {'group' if found.groups else 'sample'}."
    )


def score_rows(found: Evaluation) -> Rows:
    rows, joining = [["Score", "The run's model"]], found.joining
    if joining:
        rows[0] += ["Alone", "Difference"]
    for name, title in MEASURES.items():
        rows.append([title, _cell(name, getattr(found, name), found.intervals.get(name))])
        if joining:
            change = joining.difference.get(name)
            rows[-1].append(_cell(name, getattr(joining.alone, name)))
            rows[-1].append(_cell(name, change, joining.intervals.get(name), "+"))
    return rows


def class_rows(found: Evaluation, most: int | None = None) -> Rows:
    """The classes that are present. If they are too many, those that are found least."""
    present = {name: each for name, each in found.per_class.items() if each.support}
    shown = set(sorted(present, key=lambda name: present[name].recall or 0)[:most])
    rows = [["Class", "Samples", *CLASS_MEASURES.values()]]
    for name, scores in present.items():
        intervals = found.class_intervals[name]
        cells = (_cell(each, getattr(scores, each), intervals.get(each)) for each in CLASS_MEASURES)
        rows += [[name, f"{scores.support:,}", *cells]] if name in shown else []
    return rows


def verdict(joining: Joining) -> str:
    name = joining.judged_by
    change = _cell(name, joining.difference[name], joining.intervals.get(name), "+")
    text = (
        f"{VERDICTS[joining.verdict]} Against the same recipe on this shard's "
        f"{joining.trained_samples:,} samples alone, the run's {MEASURES[name].lower()} differs by "
        f"{change}."
    )
    if (
        joining.verdict != "unclear"
        and joining.difference.get("auroc", 0) * joining.difference[name] < 0
    ):
        return f"{text} AUROC points the other way, so the two may differ only in their threshold."
    low, high = joining.intervals.get("auroc", (0, 0))
    if joining.verdict == "unclear" and low * high > 0:
        return f"{text} Its AUROC is clearly {'higher' if low > 0 else 'lower'}."
    return text


def _cell(name: str, value: float | None, interval: Interval | None = None, sign: str = "") -> str:
    if value is None:
        return ""
    scale, form = (1, f"{sign}.3f") if name in PLAIN_NUMBERS else (100, f"{sign}.1f")
    unit = "" if scale == 1 else " points" if sign else "%"
    ends = f" [{scale * interval[0]:{form}}, {scale * interval[1]:{form}}]" if interval else ""
    return f"{scale * value:{form}}{unit}{ends}"
