"""The default linear head and its audit on real photos, news and a small table, beside baselines.

Every run has no setting but `backbone="auto"`. True labels serve only to score.
"""

import argparse
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, f1_score

import fedsift
from benchmarks import linear_baselines as baselines
from benchmarks.real_data import SKEWED, SYNTHETIC, news, photos, read_rows
from fedsift.inference.model import features_of_shard
from noisy_data.storage.scene import open_scene
from noisy_data.synthesis.truth import read_true_labels
from strategies.engine import round as engine

HEADER = (
    *("Data", "Labels", "Accuracy", "Ridge", "Logistic", "Corrected", "F1", "cleanlab's"),
    *("Average precision", "cleanlab's", "Clean flagged", "Exchanges", "MB a client"),
)


@dataclass
class Outcome:
    accuracy: float
    features: np.ndarray
    labels: np.ndarray
    wrong: np.ndarray
    parts: list[np.ndarray]
    test: tuple[np.ndarray, np.ndarray]
    flags: np.ndarray
    scores: np.ndarray
    exchanges: int
    megabytes: float


def train_and_audit(scene_folder: Path, **settings: Any) -> Outcome:
    run, scene = scene_folder.with_name("run"), open_scene(scene_folder)
    with mock.patch.object(engine, "exchange", wraps=engine.exchange) as exchange:
        summary = fedsift.run(scene=scene_folder, out=run, force=True, **settings)
    model, rows = fedsift.load_model(run), []
    for shard in scene.clients:
        audit = fedsift.audit(run, shard.folder, out=run / "audit.csv", force=True)
        rows += sorted(read_rows(audit), key=lambda row: int(row["index"]))
    labels = np.concatenate([shard.labels for shard in scene.clients])
    ends = np.cumsum([shard.manifest.size for shard in scene.clients])
    return Outcome(
        accuracy=summary.accuracy,
        features=np.vstack([features_of_shard(model, shard) for shard in scene.clients]),
        labels=labels,
        wrong=labels != np.concatenate(read_true_labels(scene)),
        parts=np.split(np.arange(len(labels)), ends[:-1]),
        test=(features_of_shard(model, scene.test), scene.test.labels),
        flags=np.array([row["flagged"] == "true" for row in rows]),
        scores=np.array([float(row["score"]) for row in rows]),
        exchanges=exchange.call_count,
        megabytes=summary.bytes / len(scene.clients) / 1e6,
    )


def figures(ours: Outcome, *, is_table: bool = False) -> list[float]:
    scale = 1 if is_table else ours.features.shape[1] ** -0.5  # embeddings of length 1
    features, (test, answers) = ours.features * scale, ours.test
    if is_table:
        plain = LogisticRegression(max_iter=1000).fit(features, ours.labels)
    else:
        plain = baselines.logistic(features, ours.labels)
    predictors = (
        baselines.ridge(features, ours.labels).predict,
        plain.predict,
        baselines.corrected_logistic(features, ours.labels, ours.parts, plain),
    )
    accuracies = [ours.accuracy, *((each(test * scale) == answers).mean() for each in predictors)]
    quality = [np.nan] * 4
    if ours.wrong.any():
        flags, scores = baselines.cleanlab_audit(features, ours.labels, plain)
        noisy = [part for part in ours.parts if ours.wrong[part].any() or not is_table]
        rows = np.concatenate(noisy)  # of a table, only the site whose labels were flipped
        wrong = ours.wrong[rows]
        quality = [f1_score(wrong, each[rows]) for each in (ours.flags, flags)]
        quality += [average_precision_score(wrong, each[rows]) for each in (ours.scores, scores)]
    return [*accuracies, *quality, ours.flags[~ours.wrong].mean(), ours.exchanges, ours.megabytes]


def show(data: str, labels: str, values: Any) -> None:
    forms = [*[".1%"] * 4, *[".3f"] * 4, ".1%", ".0f", ".2f"]
    cells = ("" if np.isnan(v) else format(v, form) for v, form in zip(values, forms, strict=True))
    print("|", " | ".join([data, labels, *cells]), "|", flush=True)


def show_scenes(data: str, source: Path, cases: dict[str, Any], **build: Any) -> None:
    for name, case in cases.items():
        scene = fedsift.build(source, force=True, **{**SKEWED, **build, **case})
        show(data, name, figures(train_and_audit(scene, backbone="auto")))


def by_people(column: str) -> dict[str, Any]:
    real = {"noise": f"real={column}"}
    return {"by people": real, "the same, split by label": real | {"split_on": "corrupted"}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=Path, help="CIFAR-10N: train/, test/ and train.csv")
    parser.add_argument("--tested", type=int, default=1000, help="test photos of each class")
    parser.add_argument("--news", type=Path, help="NoisyAG-News: train.csv and test.csv")
    parser.add_argument("--heart", type=Path, help="UCI Heart Disease, as one CSV with `site`")
    parser.add_argument("--seed", type=int, default=1)
    given = parser.parse_args()
    print("|", " | ".join(HEADER), "|\n" + "|---" * len(HEADER) + "|")
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        for name, noise in {"clean": "clean", "one site 20%": "share-sym=0.25,0.2,0.2"}.items():
            build = {"partition": "column=site", "noise": noise, "out": work / "s", "force": True}
            seeds = range(given.seed, given.seed + 5) if given.heart else ()
            scenes = (fedsift.build(given.heart, seed=seed, **build) for seed in seeds)
            if rows := [figures(train_and_audit(each), is_table=True) for each in scenes]:
                show("Heart, five seeds", name, np.mean(rows, axis=0))
        own = {"seed": given.seed, "out": work / "scene"}
        if folder := given.photos:
            few = photos(folder, work / "few", 600, given.tested) | own
            show_scenes("600 photos", work / "few/train", by_people("worst"), clients=3, **few)
            many = photos(folder, work, 10_000, given.tested) | own
            show_scenes("10,000 photos", work / "train", by_people("worst") | SYNTHETIC, **many)
        if folder := given.news:
            texts = news(folder, work) | own
            show_scenes("News", folder / "train.csv", by_people("label") | SYNTHETIC, **texts)


if __name__ == "__main__":
    main()
