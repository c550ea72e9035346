"""Fine-tuning against its own probe, on photos with people's `worst` labels and label skew.

Both runs have their default settings. True labels serve only to score.
"""

import argparse
import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import binomtest
from sklearn.metrics import f1_score

import fedsift
from benchmarks.real_data import SKEWED, photos, read_rows
from fedsift.inference.model import logits_of_shard
from noisy_data.storage.scene import Scene, open_scene
from noisy_data.synthesis.truth import read_true_labels


def right_answers(scene: Scene, run: Path, **settings: Any) -> np.ndarray:
    """Train and print the run's figures. Return whether it gets each test photo right."""
    start = sum(os.times()[:4])
    summary = fedsift.run(scene=scene.folder, out=run, force=True, workers=1, **settings)
    minutes, megabytes = (
        (sum(os.times()[:4]) - start) / 60,
        summary.bytes / len(scene.clients) / 1e6,
    )
    print(
        f"{run.name}: {summary.accuracy:.2%}, calibration error {summary.calibration_error:.3f}, "
        f"{minutes:.1f} core-minutes, {megabytes:.1f} MB a client",
        flush=True,
    )
    return logits_of_shard(fedsift.load_model(run), scene.test).argmax(1) == scene.test.labels


def audit_f1(scene: Scene, run: Path) -> float:
    rows = []
    for shard in scene.clients:
        audit = fedsift.audit(run, shard.folder, out=run / "audit.csv", force=True)
        rows += sorted(read_rows(audit), key=lambda row: int(row["index"]))
    labels = np.concatenate([shard.labels for shard in scene.clients])
    wrong = labels != np.concatenate(read_true_labels(scene))
    return float(f1_score(wrong, [row["flagged"] == "true" for row in rows]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=Path, required=True, help="train/, test/ and train.csv")
    parser.add_argument("--count", type=int, default=4000, help="training photos")
    parser.add_argument("--tested", type=int, default=200, help="test photos of each class")
    parser.add_argument("--seed", type=int, default=1)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        build = photos(given.photos, work, given.count, given.tested) | SKEWED
        build |= {"noise": "real=worst", "seed": given.seed, "out": work / "scene"}
        scene = open_scene(fedsift.build(work / "train", **build))
        before = right_answers(scene, work / "probe", backbone="auto")
        after = right_answers(scene, work / "tuned", fine_tune=work / "probe")
        change = after.astype(int) - before
        won, lost = int((change > 0).sum()), int((change < 0).sum())
        margin = 1.96 * change.std(ddof=1) / np.sqrt(len(change))
        print(
            f"Difference: {100 * change.mean():+.2f} ± {100 * margin:.2f} points (95%); {won} "
            f"photos won, {lost} lost; McNemar's p {binomtest(won, won + lost).pvalue:.2g}",
            flush=True,
        )
        for name in ("probe", "tuned"):
            print(f"{name}: F1 of the audit {audit_f1(scene, work / name):.3f}", flush=True)


if __name__ == "__main__":
    main()
