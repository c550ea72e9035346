"""What a reader must know before trusting the scores."""

from collections.abc import Iterator

from fed_protocol.run_format import HOLDOUT, LEAVE_ONE_OUT, TEST, Calibration
from fedsift.evaluation.overlap import Overlap
from fedsift.evaluation.result import Caution, Evaluation, Interval
from noisy_data.schema.names import listed

FEW_IN_A_CLASS = 10
# Tables of a few categories repeat rows by nature, and public data sets have a few duplicates.
MANY_COPIES = 0.01
NOTABLE_NOISE = 0.02


def cautions(
    found: Evaluation, overlap: Overlap, calibration: Calibration, lead: Interval | None
) -> Iterator[Caution]:
    """`lead` is the interval of the accuracy less the majority class's."""
    messages = {
        "trained-on": _of_overlap(found, overlap),
        "labels-may-be-wrong": _of_labels(found, calibration),
        "majority-class": _of_majority(found, lead),
        "few-samples": _of_size(found),
        "calibration": _of_calibration(found, calibration),
    }
    return (Caution(kind=kind, message=text) for kind, text in messages.items() if text)


def _of_overlap(found: Evaluation, overlap: Overlap) -> str:
    fix = "For a fair score, import with --holdout 0.2 and run again, or evaluate on new samples."
    if overlap.is_whole:
        return f"The model was trained on these samples, so the scores flatter it. {fix}"
    if overlap.in_groups:
        return (
            f"{overlap.in_groups:,} of these {found.samples:,} samples belong to groups that the "
            "model was trained on, which can flatter it. Keep each group on one side."
        )
    if overlap.copies > MANY_COPIES * found.samples:
        return (
            f"{overlap.copies:,} of these {found.samples:,} samples equal ones that the model was "
            "trained on. Unless they are alike by chance, the scores flatter it."
        )
    if overlap.is_likely:
        return (
            "A client of just this size took part. If this is its shard, the model was trained on "
            f"these samples, and the scores flatter it. {fix}"
        )
    return ""


def _of_labels(found: Evaluation, calibration: Calibration) -> str:
    if found.evaluated_on == TEST:
        return ""
    text = (
        "These labels may be wrong. A wrong label counts against a right answer, so the model can "
        "be better than it scores, and can look too sure of itself."
    )
    rate = calibration.noise_rate or 0
    if (
        calibration.fitted_on == LEAVE_ONE_OUT and rate >= NOTABLE_NOISE
    ):  # a weak network inflates it
        text += f" The run put the share of wrong labels over its clients at about {rate:.0%}."
    return f"{text} An audit lists the doubtful ones."


def _of_majority(found: Evaluation, lead: Interval | None) -> str:
    if found.accuracy > (found.majority_accuracy or 0) and (lead is None or lead[0] > 0):
        return ""
    how = "as well" if found.accuracy <= (found.majority_accuracy or 0) else "about as well"
    return (
        f"The majority class does {how}: always answering {found.majority_class!r} gives an "
        f"accuracy of {found.majority_accuracy:.1%}, and the model {found.accuracy:.1%}. Judge it "
        "by its balanced accuracy and AUROC."
    )


def _of_size(found: Evaluation) -> str:
    if not found.intervals:
        return f"There are too few {'groups' if found.groups else 'samples'} for any interval."
    rare = [name for name, each in found.per_class.items() if 0 < each.support < FEW_IN_A_CLASS]
    if not rare:
        return ""
    return (
        f"Fewer than {FEW_IN_A_CLASS} samples here have the label {listed(rare)}. Scores that rest "
        "on so few are less certain than their intervals say."
    )


def _of_calibration(found: Evaluation, calibration: Calibration) -> str:
    if calibration.fitted_on is None:
        return (
            "The probabilities are not calibrated: the run had no samples that its model had not "
            "seen, or is from an earlier release."
        )
    if calibration.fitted_on == found.evaluated_on == HOLDOUT:
        return (
            "The run fitted its temperature and thresholds on the clients' held-out parts. If this "
            "is one, the calibration error and a threshold's sensitivity may be a little too good."
        )
    return ""
