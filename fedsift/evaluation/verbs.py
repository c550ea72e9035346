"""The verb that scores a finished run on one shard."""

import re
from pathlib import Path

from fed_protocol.run_format import AT_A_CLIENT, RunConfig, own_model_folder
from fedsift.evaluation.alone import compare, trained_alone
from fedsift.evaluation.bootstrap import Bootstrap, Predictions
from fedsift.evaluation.cautions import cautions
from fedsift.evaluation.overlap import overlap_of
from fedsift.evaluation.page import evaluation_page
from fedsift.evaluation.result import Caution, Evaluation
from fedsift.evaluation.scoring import Subject, calibration_floor, predictions_of
from fedsift.inference.categories import unseen_categories
from fedsift.inference.decision import threshold_for
from fedsift.inference.model import TrainedModel, calibration_of
from fedsift_base.errors import InputError, RunError
from fedsift_base.events import log
from fedsift_base.files import check_file, write_file
from noisy_learning.metrics.counts import exact_scores
from noisy_learning.metrics.scores import Scores


def evaluate(
    run: str | Path,
    shard: str | Path,
    *,
    out: str | Path | None = None,
    alone: bool = True,
    sensitivity: float | None = None,
    positive: str | None = None,
    device: str = "auto",
    force: bool = False,
) -> Evaluation:
    """Score a run's model on a shard, with 95% intervals, and say whether joining helped.

    It needs no connection, and sends nothing. Each of the result's `warnings` is also logged.

    Args:
        run: A finished run's folder, or a client's copy of one.
        shard: The shard to score on. If it has a held-out part, only that is scored.
        out: The page to write, with ROC, calibration and confusion plots. By default it is
            `evaluation-NAME.html` in the run's folder, and replaces an earlier one.
        alone: Whether to train the run's recipe on the shard alone, and compare the two on its
            held-out part. That takes about as long as the client's part in the run did.
        sensitivity: Score the decisions that `predict` makes with this, such as 0.95.
        positive: The class that `sensitivity` is for.
        device: `cpu`, `cuda`, `cuda:N`, or `auto` for a GPU if there is one.
        force: Whether to replace an `out` that exists.

    Returns:
        The scores, as in a run's summary: `accuracy`, `balanced_accuracy`, `auroc`,
        `majority_accuracy`, `calibration_error`, `per_class` and `confusion`. Beside them are
        `intervals`, `class_intervals`, `joining`, `warnings` and the `page`.

    Raises:
        InputError: If the run is unfinished, or the shard's inputs or classes do not fit it.

    Example:
        >>> found = fedsift.evaluate("runs/sites", "shards/north")
        >>> found.auroc, found.intervals["auroc"], found.joining.verdict
    """
    if out is not None:
        check_file(Path(out), "--out", (".html", ".htm"), force)
    folder = Path(run)
    subject = Subject.open(Path(shard), RunConfig.read(folder))
    if (own := own_model_folder(folder, subject.name)).is_dir():  # each client trained alone
        folder = own
    config, model = RunConfig.read(folder), TrainedModel(folder, device)
    threshold, scored = threshold_for(model, sensitivity, positive), subject.scored
    ours = predictions_of(model, scored, threshold)
    bootstrap = Bootstrap(len(ours.labels), len(model.classes), scored.groups)
    scores, resampled = _scores(ours, model), bootstrap.scores(ours)

    unseen = unseen_categories(scored.inputs, scored.manifest.task, config.task)
    notes = [Caution(kind="unseen-categories", message=text) for text in unseen]
    theirs, joining = None, None
    if alone and subject.parent and config.own_model_of is None:
        try:
            with trained_alone(config, model, subject.parent, device) as single:
                rule = threshold_for(single, sensitivity, positive)
                theirs = predictions_of(single, scored, rule)
        except (InputError, RunError) as error:
            cause = str(error).splitlines()[0]
            text = f"There is no comparison with training alone, which failed: {cause}"
            notes.append(Caution(kind="alone", message=text))
        else:
            both, size = (resampled, bootstrap.scores(theirs)), subject.parent.manifest.size
            joining = compare(scores, _scores(theirs, model), both, bootstrap, size)
            notes += _of_first_weights(config)

    overlap, calibration = overlap_of(config, scored, subject.parent), calibration_of(model)
    found = Evaluation(
        **dict(scores),
        shard=subject.name,
        evaluated_on=subject.kind(overlap.is_whole),
        samples=len(ours.labels),
        groups=None if scored.groups is None else bootstrap.units,
        intervals=bootstrap.around(scores, resampled.overall),
        class_intervals={
            name: bootstrap.around(each, {key: row[own] for key, row in resampled.by_class.items()})
            for own, (name, each) in enumerate(scores.per_class.items())
        },
        calibrated_on=calibration.fitted_on,
        calibration_floor=calibration_floor(ours),
        threshold=threshold,
        joining=joining,
    )
    lead = {"lead": resampled.overall["accuracy"] - resampled.overall["majority_accuracy"]}
    warnings = [
        *cautions(found, overlap, calibration, bootstrap.intervals(lead).get("lead")),
        *notes,
    ]
    found = found.model_copy(update={"warnings": warnings})
    for warning in warnings:
        log.warning("%s", warning.message)
    html = evaluation_page(found, Path(run).resolve().name, ours, theirs)
    return found.model_copy(update={"page": _written(html, out, Path(run), subject.name)})


def _scores(predictions: Predictions, model: TrainedModel) -> Scores:
    probabilities, labels = predictions.probabilities, predictions.labels
    return exact_scores(probabilities, labels, model.classes, predictions.predicted)


def _of_first_weights(config: RunConfig) -> list[Caution]:
    if config.on != AT_A_CLIENT or config.settings["strategy"] == "lbfgs":
        return []
    text = (
        "The model trained alone began with random weights, as a client is never told of others. "
        "If the run began with pretrained ones, the comparison favours the run."
    )
    return [Caution(kind="alone", message=text)]


def _written(html: str, out: str | Path | None, run: Path, name: str) -> Path | None:
    """A run's folder may be another user's, and that is no reason to lose the scores."""
    page = Path(out or run / "evaluation-{}.html".format(re.sub(r"[^\w-]+", "-", name)[:60]))
    try:
        write_file(page, html.encode(errors="replace"))
    except InputError as error:
        if out:
            raise
        log.warning("%s Pass --out to get the page.", error)
        return None
    return page
