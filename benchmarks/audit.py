"""How well the audit finds wrong labels, after ten chunked rounds on the same samples."""

from argparse import Namespace
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np
from cleanlab.filter import find_label_issues
from cleanlab.rank import get_label_quality_scores
from sklearn.metrics import average_precision_score, f1_score

import fedsift
from benchmarks.cells import arguments, cell, run_folder, scene, table
from fedsift.inference.findings import examine
from noisy_data.storage.scene import open_scene
from noisy_data.synthesis.truth import read_true_labels

PARTITIONS, NOISES = ("iid", "noniid-#label=3"), ("global-sym=0.4", "global-asym=0.4", "clean")
CLEANLAB_SCORES = ("self_confidence", "normalized_margin", "confidence_weighted_entropy")


def measure(work: Path, folder: Path, **settings: object) -> list[str]:
    """Audit each client alone, and score all clients' samples together."""
    settings = {"strategy": "chunked", "rounds": 10, **settings}
    cell(work, folder, **settings)
    model, opened = fedsift.load_model(run_folder(work, folder, **settings)), open_scene(folder)
    verdicts = [examine(model, shard).verdicts for shard in opened.clients]
    truth = np.concatenate(read_true_labels(opened) or [])
    labels = np.concatenate([shard.labels for shard in opened.clients])
    flagged, scores, suggested = (
        np.concatenate([getattr(each, name) for each in verdicts])
        for name in ("flagged", "log_odds", "suggested")
    )
    shares = [f"{flagged.mean():.2%} ({max(each.flagged.mean() for each in verdicts):.2%})"]
    if not (wrong := labels != truth).any():
        return [*shares, *[""] * 5]
    shares += [f"{f1_score(wrong, flagged):.3f}", f"{(suggested == truth)[flagged].mean():.1%}"]
    # cleanlab has the same probabilities, and its best score counts.
    probabilities = np.concatenate([model.probabilities(s.inputs) for s in opened.clients])
    rivals = (get_label_quality_scores(labels, probabilities, method=m) for m in CLEANLAB_SCORES)
    return [
        *shares,
        f"{average_precision_score(wrong, scores):.4f}",
        f"{f1_score(wrong, find_label_issues(labels, probabilities, n_jobs=1)):.3f}",
        f"{max(average_precision_score(wrong, -quality) for quality in rivals):.4f}",
    ]


def rows(args: Namespace) -> Iterator[list[str]]:
    recipe = {"partition": "iid", "noise": "real=worst", "seed": 1}
    real = scene(args.work, "cifar10n", args.cifar10n, **recipe)
    yield ["CIFAR-10N `worst`", *measure(args.work, real, method="sift", model="cnn", seed=1)]
    for partition, noise in product(PARTITIONS, NOISES):
        folder = scene(args.work, "mnist", args.source, partition=partition, noise=noise, seed=2)
        yield [f"`{partition}`, `{noise}`", *measure(args.work, folder, method="sift", seed=2)]


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--cifar10n", type=Path, help="CIFAR-10N's files, instead of a download")
    ours = ["Flagged (most at a client)", "F1", "Right suggestions", "Average precision"]
    table(["Scene", *ours, "cleanlab's F1", "Its average precision"], rows(parser.parse_args()))


if __name__ == "__main__":
    main()
