"""A real round of VGG-16 and of ResNet-18 on a small part of CIFAR-10N, with its worst labels.

It shows that these models train on real images. One short round says nothing about accuracy.
"""

import argparse
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

import fedsift
from fed_protocol.run_format import read_metrics
from fedsift_base.errors import InputError
from noisy_data.datasets import load_dataset
from noisy_data.synthesis.build import Recipe, write_scene

MODELS = ("vgg16", "resnet18")
CLIENTS, BATCH = 2, 32


def build_small_scene(source: Path, samples: int, test_samples: int, out: Path) -> None:
    recipe = Recipe.parse(CLIENTS, noise="real=worst", samples=samples)
    data = load_dataset("cifar10n", source)
    # Scoring all 10,000 test images takes minutes on a CPU. A stride suits a sorted set too.
    stride = max(1, len(data.test_labels) // test_samples)
    kept = np.arange(len(data.test_labels))[::stride][:test_samples]
    small = replace(data, test_inputs=data.test_inputs[kept], test_labels=data.test_labels[kept])
    write_scene(small, recipe, out)


def play(scene: Path, model: str, out: Path) -> str:
    fedsift.run(scene=scene, out=out, model=model, rounds=1, batch_size=BATCH, workers=1)
    (line,) = read_metrics(out, 1)
    return (
        f"{model}: {line.samples} samples in {line.seconds:.1f} s, training loss "
        f"{line.train_loss:.3f}, update norm {line.update_norm:.3f}, accuracy {line.accuracy:.1%}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.real_rounds", description=__doc__)
    parser.add_argument("--source", type=Path, required=True, help="CIFAR-10N's folder or archive")
    parser.add_argument("--samples", type=int, default=128, help="training images")
    parser.add_argument("--test-samples", type=int, default=50, help="test images")
    arguments = parser.parse_args()
    if arguments.test_samples < 1:
        parser.error("--test-samples must be at least 1")
    with tempfile.TemporaryDirectory() as folder:
        scene = Path(folder, "scene")
        try:
            build_small_scene(arguments.source, arguments.samples, arguments.test_samples, scene)
        except InputError as error:
            print(error, file=sys.stderr)
            sys.exit(2)
        for model in MODELS:
            print(play(scene, model, Path(folder, model)), flush=True)


if __name__ == "__main__":
    main()
