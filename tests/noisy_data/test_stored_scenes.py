"""Damage to a stored scene is found before anything trains on it."""

import json
import shutil

import numpy as np
import pytest

from fedsift_base import manifest
from fedsift_base.errors import InputError
from noisy_data.inspection import inspect_folder
from noisy_data.synthesis.build import Recipe, write_scene
from tests.noisy_data.makers import labelled

DATA = labelled(np.arange(40) % 10)
ARRAYS = ["client-0/inputs.npy", "client-1/labels.npy", "test/ids.npy", "truth/labels.npy"]
MANIFESTS = ["scene.json", "client-1/shard.json", "truth/truth.json"]


@pytest.fixture
def scene(tmp_path):
    write_scene(DATA, Recipe.parse(2, noise="global-sym=0.5"), tmp_path / "scene")
    return tmp_path / "scene"


def edit(path, **fields):
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


def refusal(folder):
    with pytest.raises(InputError) as caught:
        inspect_folder(folder)
    return str(caught.value)


@pytest.mark.parametrize("name", ARRAYS + MANIFESTS)
@pytest.mark.parametrize("damage", ["truncated", "emptied", "missing"])
def test_a_truncated_or_missing_file_is_named(scene, name, damage):
    path = scene / name
    path.write_bytes(path.read_bytes()[:-8] if damage == "truncated" else b"")
    if damage == "missing":
        path.unlink()

    message = refusal(scene)

    assert str(path.parent) in message
    assert path.name in message


@pytest.mark.parametrize("name", ARRAYS)
def test_one_changed_bit_is_found(scene, name):
    content = bytearray((scene / name).read_bytes())
    content[-8] ^= 1
    (scene / name).write_bytes(content)

    assert f"{scene / name} does not match its checksum" in refusal(scene)


@pytest.mark.parametrize(
    ("name", "fields", "message"),
    [
        ("client-0/shard.json", {"size": 3}, "edited after it was built"),
        ("client-0/shard.json", {"files": {}}, "edited after it was built"),
        ("client-0/shard.json", {"size": "many"}, "damaged (size: "),
        ("scene.json", {"clients": []}, "shard list"),
        ("scene.json", {"format": None}, "no format number"),
        *[(name, {"format": 2, "size": None}, "Upgrade fedsift") for name in MANIFESTS],
    ],
)
def test_an_edited_or_newer_manifest_is_refused(scene, name, fields, message):
    edit(scene / name, **fields)

    assert message in refusal(scene)


def test_a_manifest_past_the_size_limit_is_refused(scene, monkeypatch):
    monkeypatch.setattr(manifest, "MAX_MANIFEST_BYTES", 10)

    assert "damaged (over" in refusal(scene)


def test_swapped_shards_are_both_named(scene):
    (scene / "client-0").rename(scene / "aside")
    (scene / "client-1").rename(scene / "client-0")
    (scene / "aside").rename(scene / "client-1")

    assert refusal(scene).count("is not the shard that this scene was built with") == 2


@pytest.mark.parametrize(
    ("part", "message"), [("client-1", "is not the shard"), ("truth", "belongs to another scene")]
)
def test_a_part_of_another_scene_is_refused(scene, tmp_path, part, message):
    write_scene(DATA, Recipe.parse(2, seed=2), tmp_path / "other")
    shutil.rmtree(scene / part)
    (tmp_path / "other" / part).rename(scene / part)

    assert f"{scene / part} {message}" in refusal(scene)


def test_a_missing_shard_is_named(scene):
    shutil.rmtree(scene / "client-1")

    assert "client-1 is not a shard: it does not exist" in refusal(scene)


def test_a_shard_stands_alone_and_the_truth_is_optional(scene, tmp_path):
    whole = inspect_folder(scene).clients
    shutil.copytree(scene / "client-1", tmp_path / "copy")
    shutil.rmtree(scene / "truth")

    blind = [client.model_copy(update={"flipped": None}) for client in whole]
    assert sum(client.flipped for client in whole) == 20
    assert inspect_folder(scene).clients == blind
    assert inspect_folder(tmp_path / "copy").clients == blind[1:]
