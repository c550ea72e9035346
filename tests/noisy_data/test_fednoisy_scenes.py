"""Our scenes against those of FedNoisy's own builder."""

import hashlib
import json

import numpy as np
import pytest

from noisy_data.datasets import load_dataset
from noisy_data.inspection import inspect_folder
from noisy_data.storage.scene import open_scene
from noisy_data.synthesis.assignment import assign
from noisy_data.synthesis.build import Recipe, write_scene
from noisy_data.synthesis.truth import read_true_labels
from tests.noisy_data.makers import labelled

PARTITIONS = ["iid", "noniid-quantity=0.1", "noniid-labeldir=0.1", "noniid-#label=3"]
NOISES = ["clean", "global-sym=0.4", "global-asym=0.4", "local-sym=0.3,0.5", "local-asym=0.3,0.5"]


def digest(arrays):
    return hashlib.sha256(np.concatenate(arrays).astype("<i8").tobytes()).hexdigest()


@pytest.fixture(scope="module")
def mnist(real_data):
    return load_dataset("mnist", real_data / "mnist")


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("partition", PARTITIONS)
def test_mnist_scene_matches_fednoisy(partition, noise, mnist, real_data, tmp_path):
    scenes = json.loads((real_data / "fednoisy-scenes.json").read_text())["scenes"]
    (expected,) = [s for s in scenes if (s["partition"], s["noise"]) == (partition, noise)]

    write_scene(mnist, Recipe.parse(10, partition, noise), tmp_path / "scene")

    scene, facts = open_scene(tmp_path / "scene"), inspect_folder(tmp_path / "scene").clients
    given = [shard.labels for shard in scene.clients]
    flipped = [a != b for a, b in zip(given, read_true_labels(scene), strict=True)]
    assert [client.size for client in facts] == expected["size"]
    assert [client.flipped for client in facts] == expected["flipped"]
    assert digest([shard.ids for shard in scene.clients]) == expected["indices_sha256"]
    assert digest(flipped) == expected["flipped_sha256"]
    if not noise.startswith("local-sym"):  # FedNoisy's wrong labels there follow set order
        assert digest(given) == expected["labels_sha256"]
        assert [client.class_counts for client in facts] == expected["class_counts"]
    last = scene.clients[-1]
    assert np.array_equal(last.inputs, mnist.train_inputs[last.ids])


@pytest.mark.parametrize(
    ("partition", "sizes", "rates"),
    [
        ("iid", [5000] * 10, [0.4105, 0.3435, 0.4254]),
        (
            "noniid-quantity=0.1",
            [159, 941, 673, 12644, 8809, 7250, 202, 16, 18150, 1152],
            [0.3106, 0.3952, 0.4414],
        ),
        (
            "noniid-labeldir=0.1",
            [6630, 3448, 6186, 3102, 1060, 6377, 8199, 2853, 5184, 6961],
            [0.4149, 0.3617, 0.4956],
        ),
        (
            "noniid-#label=3",
            [5834, 4584, 4584, 8334, 3750, 4166, 4167, 4167, 5832, 4582],
            [0.3861, 0.4748, 0.4825],
        ),
    ],
)
def test_ten_even_classes_give_fednoisys_sizes_and_rates(partition, sizes, rates):
    assigned = assign(
        Recipe.parse(10, partition, "local-sym=0.3,0.5"), labelled(np.arange(50_000) % 10)
    )

    assert [len(part) for part in assigned.parts] == sizes
    assert assigned.rates[:3] == pytest.approx(rates, abs=5e-5)
