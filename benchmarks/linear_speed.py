"""A whole default run on 50,000 embeddings, against scikit-learn's fit of the same data pooled.

The embeddings are made up, with a real one's width and falling spectrum, unless a file gives some.
"""

import argparse
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
from sklearn.linear_model import LogisticRegression

import fedsift
from fed_protocol.run_format import read_metrics
from noisy_data.schema.task import Task
from noisy_data.storage.scene import open_scene
from noisy_data.synthesis.build import Recipe, write_scene
from noisy_data.synthesis.dataset import Dataset

SAMPLES, TESTED, WIDTH, CLASSES, REPEATS = 50_000, 10_000, 384, 10, 5
JITTER = 0.01  # keeps the copies of a real embedding apart


def embeddings(file: Path | None) -> tuple[np.ndarray, np.ndarray]:
    rng, count = np.random.default_rng(0), SAMPLES + TESTED
    if file:
        stored = np.load(file)
        rows = rng.integers(len(stored["y"]), size=count)
        vectors, labels = stored["x"][rows], stored["y"][rows]
        vectors = vectors + JITTER * rng.normal(size=vectors.shape)
    else:
        labels, spectrum = rng.integers(CLASSES, size=count), np.arange(1, WIDTH + 1) ** -0.5
        centres = 0.15 * rng.normal(size=(CLASSES, WIDTH))
        vectors = (centres[labels] + rng.normal(size=(count, WIDTH))) * spectrum
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32), labels


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--embeddings", type=Path, help="an npz with x and y, to draw from")
    x, y = embeddings(parser.parse_args().embeddings)
    task = Task.of_text([str(each) for each in range(y.max() + 1)], "").embedded(x.shape[1])
    data = Dataset(task, x[:SAMPLES], y[:SAMPLES], x[SAMPLES:], y[SAMPLES:])
    with tempfile.TemporaryDirectory() as scratch:
        scene, out = Path(scratch, "scene"), Path(scratch, "run")
        write_scene(data, Recipe.parse(10, "noniid-labeldir=0.1", "global-sym=0.4"), scene)
        shards = open_scene(scene).clients
        pooled = np.vstack([shard.inputs for shard in shards])
        labels = np.concatenate([shard.labels for shard in shards])
        times: dict[str, list[float]] = {"The whole run": [], "Its rounds": [], "scikit-learn": []}
        for _ in range(REPEATS):
            start = time.perf_counter()
            summary = fedsift.run(scene=scene, out=out, model="linear", force=True)
            times["The whole run"].append(time.perf_counter() - start)
            times["Its rounds"].append(summary.seconds)
            penalty = read_metrics(out, 1)[0].reports["server"]["penalty"]
            start = time.perf_counter()
            fitted = LogisticRegression(C=x.shape[1] / penalty, max_iter=1000).fit(pooled, labels)
            times["scikit-learn"].append(time.perf_counter() - start)
    for name, seconds in times.items():
        ratio = median(seconds) / median(times["scikit-learn"])
        print(f"{name}: {median(seconds):.2f} s, {ratio:.2f} times scikit-learn's")
    theirs = fitted.score(x[SAMPLES:], y[SAMPLES:])
    print(f"Accuracy {summary.accuracy:.1%}, against {theirs:.1%} in {fitted.n_iter_[0]} steps")
    print(f"{summary.bytes / len(shards) / 1e6:.2f} MB a client")


if __name__ == "__main__":
    main()
