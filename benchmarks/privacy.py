"""Accuracy under differential privacy: the linear head on real data, and DP-SGD beside Opacus.

The runs name no training setting. Their noise has no seed, so each is repeated. True labels serve
only to score.
"""

import argparse
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from opacus import PrivacyEngine
from sklearn.metrics import f1_score
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import fedsift
from benchmarks.real_data import SKEWED, news, photos, read_rows
from fed_protocol.settings import Settings
from noisy_data.storage.scene import open_scene
from noisy_data.storage.shard import Shard
from noisy_data.synthesis.truth import read_true_labels
from noisy_learning.data.augment import Augmentation
from noisy_learning.data.samples import Samples
from strategies.private.sgd import PrivateSGD

IN_ONE_PROCESS = {"grid": "local", "workers": 1, "force": True}
MNIST_EPSILON = 3


def accuracy(scene: Path, **settings: Any) -> float:
    summary = fedsift.run(scene=scene, out=scene.with_name("run"), **IN_ONE_PROCESS, **settings)
    assert not settings.get("epsilon") or summary.privacy.epsilon <= settings["epsilon"]
    return summary.accuracy


def audit_f1(folder: Path) -> float:
    """Of the last run on the scene, over all clients' audits."""
    scene, run, flags = open_scene(folder), folder.with_name("run"), []
    for shard in scene.clients:
        rows = read_rows(fedsift.audit(run, shard.folder, out=run / "audit.csv", force=True))
        flags += [row["flagged"] == "true" for row in sorted(rows, key=lambda r: int(r["index"]))]
    labels = np.concatenate([shard.labels for shard in scene.clients])
    return f1_score(labels != np.concatenate(read_true_labels(scene)), flags)


def spread(accuracies: Sequence[float]) -> str:
    percent = 100 * np.array(accuracies)
    extremes = f" ({percent.min():.1f} to {percent.max():.1f})" if len(percent) > 1 else ""
    return f"{percent.mean():.1f}{extremes}"


def show(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def show_head(data: str, scenes: Sequence[Path], *, is_noisy: bool, **settings: Any) -> None:
    """Each scene is run once under each budget."""
    exact = [accuracy(scene, **settings) for scene in dict.fromkeys(scenes)]
    show(data, "none", spread(exact), "", f"{audit_f1(scenes[-1]):.2f}" if is_noisy else "")
    for epsilon in (3, 1):
        own, shared = (
            [accuracy(s, epsilon=epsilon, secure_aggregation=masked, **settings) for s in scenes]
            for masked in (False, True)
        )
        f1 = f"{audit_f1(scenes[-1]):.2f}" if is_noisy else ""
        show(data, epsilon, spread(shared), spread(own), f1)


def pooled_opacus(folder: Path, seed: int) -> float:
    """`cnn`, in layers that Opacus can hook, with the private run's settings and all the budget."""
    scene, settings = open_scene(folder), Settings.parse(PrivateSGD.defaults())

    def tensors(shards: Sequence[Shard]) -> Iterator[torch.Tensor]:
        task, device = scene.test.manifest.task, torch.device("cpu")
        parts = (Samples(shard, task, Augmentation(), device) for shard in shards)
        batches = [part.batch(torch.arange(len(part))) for part in parts]
        yield torch.cat([batch.inputs for batch in batches])
        yield torch.cat([batch.labels for batch in batches])

    torch.manual_seed(seed)
    model = nn.Sequential(
        *(nn.Conv2d(1, 6, 5), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Conv2d(6, 16, 5), nn.MaxPool2d(2), nn.ReLU(), nn.Flatten()),
        *(nn.Linear(256, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 10)),
    )
    private, optimizer, loader = PrivacyEngine(accountant="prv").make_private_with_epsilon(
        module=model,
        optimizer=torch.optim.Adam(model.parameters(), settings.lr),
        data_loader=DataLoader(TensorDataset(*tensors(scene.clients)), settings.batch_size),
        target_epsilon=MNIST_EPSILON,
        target_delta=settings.delta,
        epochs=settings.rounds,
        max_grad_norm=1.0,
    )
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.01, settings.rounds * len(loader))
    for _ in range(settings.rounds):
        for inputs, labels in loader:
            for part in torch.arange(len(labels)).split(256)[::-1]:  # faster than all at once
                optimizer.signal_skip_step(bool(part[0]))
                nn.functional.cross_entropy(private(inputs[part]), labels[part]).backward()
                optimizer.step()
                optimizer.zero_grad()
            schedule.step()
    inputs, labels = tensors([scene.test])
    with torch.no_grad():
        return float((model.eval()(inputs).argmax(1) == labels).float().mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=Path, help="CIFAR-10N: train/, test/ and train.csv")
    parser.add_argument("--tested", type=int, default=1000, help="test photos of each class")
    parser.add_argument("--news", type=Path, help="NoisyAG-News: train.csv and test.csv")
    parser.add_argument("--heart", type=Path, help="UCI Heart Disease, as one CSV with `site`")
    parser.add_argument("--mnist", type=Path, help="the folder of MNIST's four files")
    parser.add_argument("--repeats", type=int, default=5)
    given = parser.parse_args()
    seeds = range(1, given.repeats + 1)
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        skewed = {**SKEWED, "seed": 1, "out": work / "scene", "force": True}
        show("Data", "Epsilon", "Shared noise", "Each client's own", "Audit F1")
        if folder := given.news:
            texts = news(folder, work) | skewed
            scene = fedsift.build(folder / "train.csv", noise="real=label", **texts)
            show_head("News", [scene] * given.repeats, is_noisy=True)
        if folder := given.photos:
            images = photos(folder, work, 10_000, given.tested) | skewed
            scene = fedsift.build(work / "train", noise="real=worst", **images)
            show_head("10,000 photos", [scene] * given.repeats, is_noisy=True, backbone="auto")
        if given.heart:
            sites = {"partition": "column=site", "noise": "clean"}
            scenes = [fedsift.build(given.heart, seed=n, out=work / f"{n}", **sites) for n in seeds]
            show_head("Heart", scenes, is_noisy=False)
        if given.mnist:
            scene = fedsift.build("mnist", source=given.mnist, noise="clean", **skewed)
            budget = {"epsilon": MNIST_EPSILON, "secure_aggregation": True}
            show("MNIST", MNIST_EPSILON, spread([accuracy(scene, seed=n, **budget) for n in seeds]))
            pooled = [pooled_opacus(scene, seed) for seed in seeds]
            show("MNIST, pooled in Opacus", MNIST_EPSILON, spread(pooled))


if __name__ == "__main__":
    main()
