import json

import numpy as np
import pytest

import fedsift
from fedsift_base.errors import InputError
from noisy_data.storage.scene import open_scene
from noisy_data.synthesis.client_tests import draw_client_tests


def drawn_counts(held, tested):
    held, tested = [np.repeat(range(3), own) for own in held], np.repeat(range(3), tested)
    rows = draw_client_tests(held, tested, 3, seed=1)
    assert all(len(set(own)) == len(own) for own in rows)
    return [np.bincount(tested[own], minlength=3).tolist() for own in rows], np.concatenate(rows)


def test_the_test_set_is_divided_as_the_training_set_was():
    counts, rows = drawn_counts([(80, 20, 0), (20, 80, 100)], (10, 10, 10))

    assert counts == [[8, 2, 0], [2, 8, 10]]
    assert sorted(rows) == list(range(30))


def test_a_scarce_class_shrinks_the_set_and_leaves_its_shares():
    assert drawn_counts([(50, 50, 0), (0, 1, 0), (0, 0, 99)], (4, 48, 48))[0] == [
        [4, 4, 0],
        [0, 1, 0],
        [0, 0, 48],
    ]


def test_a_client_without_a_tested_class_is_named():
    with pytest.raises(InputError, match="none of client-1's classes"):
        drawn_counts([(5, 5, 0), (0, 0, 5)], (3, 3, 0))


def test_a_scene_keeps_them_beside_unchanged_shards(tmp_path):
    recipe = {"clients": 3, "partition": "noniid-label=4", "noise": "global-sym=0.4"}
    plain = open_scene(fedsift.build("digits", out=tmp_path / "plain", **recipe))
    clean = open_scene(fedsift.build("digits", out=tmp_path / "s", **recipe | {"noise": "clean"}))
    classes = [set(shard.labels) for shard in clean.clients]

    for _ in range(2):  # --force knows the new folders
        out = fedsift.build("digits", out=tmp_path / "s", client_tests=True, force=True, **recipe)

    scene = open_scene(out)
    assert scene.manifest.clients == plain.manifest.clients
    assert scene.manifest.checksum != plain.manifest.checksum
    assert "client_tests" not in json.loads((plain.folder / "scene.json").read_text())
    assert [set(own.labels) for own in scene.client_tests] == classes
    for own in scene.client_tests:
        assert np.array_equal(own.inputs, scene.test.inputs[own.ids])
        assert np.array_equal(own.labels, scene.test.labels[own.ids])
    (out / "test-1" / "labels.npy").write_bytes(b"")
    with pytest.raises(InputError, match=r"test-1.*checksum"):
        open_scene(out)
