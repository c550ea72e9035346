"""How the audit fares as a network goes from learning the classes to memorising the labels."""

from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from sklearn.metrics import f1_score

import fedsift
from benchmarks.cells import arguments, cell, run_folder, scene, table
from fedsift.inference.findings import examine
from noisy_data.storage.scene import open_scene
from noisy_data.synthesis.truth import read_true_labels
from noisy_learning.label_quality.audit import find_wrong_labels

DIGITS = {"samples": 200, "clients": 1}
MNIST = {"samples": 3000, "clients": 5, "partition": "noniid-labeldir=0.1"}
CASES = (
    ("digits", DIGITS, "global-sym=0.45", (30, 200)),
    ("digits", DIGITS, "global-sym=0.1", (200,)),
    ("digits", DIGITS, "clean", (200,)),
    ("mnist", MNIST, "global-sym=0.4", (5, 20, 50)),
)
TRAINING = {"strategy": "chunked", "optimizer": "adam", "lr": 0.002, "batch_size": 32, "seed": 3}


def measure(work: Path, folder: Path, rounds: int) -> list[str]:
    cell(work, folder, rounds=rounds, **TRAINING)
    model = fedsift.load_model(run_folder(work, folder, rounds=rounds, **TRAINING))
    opened = open_scene(folder)
    findings = [examine(model, shard) for shard in opened.clients]
    logits = [np.log(model.probabilities(shard.inputs) + 1e-30) for shard in opened.clients]
    alone = map(find_wrong_labels, logits, (each.labels for each in findings))
    labels = np.concatenate([each.labels for each in findings])
    wrong = labels != np.concatenate(read_true_labels(opened) or [])
    flags = (
        np.concatenate([verdicts.flagged for verdicts in audits])
        for audits in (alone, (each.verdicts for each in findings))
    )
    bases = Counter(each.basis.name.lower() for each in findings if each.basis)
    said = ", ".join(f"{name} {count}" for name, count in bases.items())
    if not wrong.any():
        return ["", *(f"{each.mean():.1%} flagged" for each in flags), said]
    repeated = (np.concatenate(logits).argmax(1) == labels)[wrong].mean()
    return [f"{repeated:.0%}", *(f"{f1_score(wrong, each):.2f}" for each in flags), said]


def rows(args: Namespace) -> Iterator[list[str]]:
    for dataset, recipe, noise, lengths in CASES:
        source = args.source if dataset == "mnist" else None
        folder = scene(args.work, dataset, source, noise=noise, seed=3, **recipe)
        for rounds in lengths:
            yield [f"{dataset}, `{noise}`", str(rounds), *measure(args.work, folder, rounds)]


def main() -> None:
    scores = ["Wrong labels memorised", "F1 of the outputs alone", "F1", "Shards judged by"]
    table(["Scene", "Rounds", *scores], rows(arguments(__doc__).parse_args()))


if __name__ == "__main__":
    main()
