"""Scores against scikit-learn's, alone against federated, and calibration under label noise.

Every run has no setting but `backbone="auto"`. True labels serve only to score.
"""

import argparse
import csv
import logging
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from sklearn import metrics

import fedsift
from benchmarks.real_data import SKEWED, SYNTHETIC, photos, read_rows
from client_app.app import app
from fed_protocol.run_format import Calibration
from fed_protocol.settings import Settings
from fed_protocol.transport.local import LocalGrid
from fed_protocol.transport.workers import InProcess
from fedsift.evaluation.scoring import predictions_of
from fedsift.evaluation.wording import score_rows
from fedsift.inference.decision import threshold_for
from noisy_data.schema.agreement import agree
from noisy_data.storage.shard import open_shard
from noisy_learning.metrics.counts import exact_scores, probabilities_of
from server_app.runner.coordinator import run_on_grid
from server_app.runner.launch import new_launch
from server_app.runner.preflight import Federation

HOLDOUT, SENSITIVITY = 0.3, 0.9


def show(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(*cells: str) -> None:
    print()
    show(*cells)
    print("|---" * len(cells) + "|")


def import_hospitals(table: Path, work: Path, seed: int) -> Path:
    rows = read_rows(table)
    for site in dict.fromkeys(row["site"] for row in rows):
        with (work / "site.csv").open("w", newline="") as file:
            writer = csv.DictWriter(
                file, [name for name in rows[0] if name != "site"], extrasaction="ignore"
            )
            writer.writeheader()
            writer.writerows(row for row in rows if row["site"] == site)
        out = work / "hospitals" / site
        fedsift.import_data(work / "site.csv", holdout=HOLDOUT, seed=seed, out=out, force=True)
    return work / "hospitals"


def hospitals(table: Path, work: Path, pages: Path | None, seeds: int) -> None:
    """The first split in full, then the mean over all, since one split is a small sample."""
    heading("Hospital", "Trained, held out", "Score", "Federated", "Alone", "Difference")
    every: dict[str, list[Any]] = {}
    for seed in range(1, seeds + 1):
        shards = import_hospitals(table, work, seed)
        fedsift.run(scene=shards, out=work / "heart", force=True)
        for shard in sorted(shards.iterdir()):
            page = pages / f"{shard.name}.html" if pages and seed == 1 else None
            found = fedsift.evaluate(work / "heart", shard, out=page, force=True)
            every.setdefault(shard.name, []).append(found.joining)
            for row in score_rows(found)[1:5] if seed == 1 else ():
                show(shard.name, f"{found.joining.trained_samples}, {found.samples}", *row)
    heading(f"Mean of {seeds} splits", "Accuracy", "Balanced accuracy", "AUROC", "Helped, hurt")
    for name, results in every.items():
        means = (
            np.mean([each.difference[measure] for each in results if measure in each.difference])
            for measure in ("accuracy", "balanced_accuracy", "auroc")
        )
        verdicts = [each.verdict for each in results]
        counts = f"{verdicts.count('helped')}, {verdicts.count('hurt')}"
        show(name, *(f"{mean:+.3f}" for mean in means), counts)


def against_scikit_learn(name: str, shards: list[Path], work: Path, **settings: Any) -> None:
    """The server gets no scene, so it has only the clients' counts, as in a deployment."""
    run, opened = work / name, [open_shard(shard) for shard in shards]
    sizes = [shard.manifest.size for shard in opened]
    task = agree({shard.manifest.name: shard.manifest.task for shard in opened}, sizes)
    federation = Federation(task, len(shards), None, "", samples=sum(sizes))
    launch = new_launch(Settings.parse({"out": run, **settings}), "local", lambda: federation)
    own = {"min-chunk": 1, "state-dir": str(work / "states")}
    with LocalGrid(InProcess(app), [{"shard": str(shard), **own} for shard in shards]) as grid:
        summary = run_on_grid(launch, grid)
    model = fedsift.load_model(run)
    parts = [predictions_of(model, held, None) for shard in opened if (held := shard.holdout())]
    shares, labels = (
        np.concatenate([getattr(p, k) for p in parts]) for k in ("probabilities", "labels")
    )
    predicted, classes = shares.argmax(1), range(len(model.classes))
    gaps = [
        summary.accuracy - metrics.accuracy_score(labels, predicted),
        summary.balanced_accuracy - metrics.balanced_accuracy_score(labels, predicted),
        *(np.array(summary.confusion) - metrics.confusion_matrix(labels, predicted)).ravel(),
    ]
    aurocs = [metrics.roc_auc_score(labels == own, shares[:, own]) for own in classes]
    auroc_gaps = np.subtract([each.auroc for each in summary.per_class.values()], aurocs)
    show(name, len(labels), f"{np.abs(gaps).max():.0e}", f"{np.abs(auroc_gaps).max():.4f}")


def calibration(data: str, source: Path, people: str, work: Path, **build: Any) -> None:
    cases = {"by people": {"noise": f"real={people}"}, **SYNTHETIC}
    for name, case in cases.items():
        scene = fedsift.build(source, out=work / "scene", force=True, **SKEWED | build | case)
        summary = fedsift.run(scene=scene, backbone="auto", out=work / "run", force=True)
        model, fitted = fedsift.load_model(work / "run"), Calibration.read(work / "run")
        test = predictions_of(model, open_shard(scene / "test"), None)
        plain = probabilities_of(np.log(test.probabilities), 1 / fitted.temperature)
        before = exact_scores(plain, test.labels, model.classes).calibration_error
        wishes = ({"sensitivity": SENSITIVITY, "positive": each} for each in model.classes)
        thresholds = np.array([threshold_for(model, **wish).probability for wish in wishes])
        found = [
            (test.probabilities[test.labels == n, n] >= t).mean() for n, t in enumerate(thresholds)
        ]
        errors = (f"{each:.3f}" for each in (before, summary.calibration_error))
        reached = f"{np.mean(found):.1%} ({min(found):.1%} to {max(found):.1%})"
        show(data, name, f"{summary.accuracy:.1%}", *errors, f"{fitted.temperature:.2f}", reached)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=Path, help="CIFAR-10N: train/, test/ and train.csv")
    parser.add_argument("--tested", type=int, default=200, help="test photos of each class")
    parser.add_argument("--news", type=Path, help="NoisyAG-News: train.csv and test.csv")
    parser.add_argument("--heart", type=Path, help="UCI Heart Disease, as one CSV with `site`")
    parser.add_argument("--pages", type=Path, help="a folder for each hospital's page")
    parser.add_argument("--splits", type=int, default=10, help="of each hospital's patients")
    parser.add_argument("--seed", type=int, default=1)
    given = parser.parse_args()
    logging.getLogger("fedsift").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        if given.heart:
            heading(
                "From counts", "Held out", "Largest gap in a count's score", "In a class's AUROC"
            )
            shards = sorted(import_hospitals(given.heart, work, given.seed).iterdir())
            against_scikit_learn("Heart", shards, work)
            digits = fedsift.build("digits", holdout=HOLDOUT, out=work / "digits", **SKEWED)
            against_scikit_learn("Digits", sorted(digits.glob("client-*")), work, model="linear")
            hospitals(given.heart, work, given.pages, given.splits)
        if given.photos or given.news:
            errors = "Calibration error before", "After"
            heading("Data", "Labels", "Accuracy", *errors, "Temperature", "Sensitivity, for 90%")
        if folder := given.photos:
            files = photos(folder, work, 10_000, given.tested)
            calibration("Photos", work / "train", "worst", work, seed=given.seed, **files)
        if folder := given.news:
            with (work / "test.csv").open("w", newline="", encoding="utf-8") as file:
                rows = [(row["text"], row["label"]) for row in read_rows(folder / "test.csv")]
                csv.writer(file).writerows([("text", "true_label"), *rows])
            texts = {"text_column": "text", "label_column": "true_label", "test": work / "test.csv"}
            calibration("News", folder / "train.csv", "label", work, seed=given.seed, **texts)


if __name__ == "__main__":
    main()
