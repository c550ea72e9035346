"""A build gives a whole, fresh scene or leaves everything as it was."""

import errno
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from fedsift_base.errors import InputError
from noisy_data.inspection import inspect_folder
from noisy_data.storage import shard
from noisy_data.storage.scene import open_scene
from noisy_data.synthesis import build
from noisy_data.synthesis.build import Recipe, build_scene, write_scene
from tests.noisy_data.makers import build_named, idx_bytes, labelled, snapshot, write_mnist


@pytest.fixture
def out(tmp_path):
    return tmp_path / "scene"


@pytest.fixture
def run(tmp_path, out):
    source = write_mnist(tmp_path / "mnist")
    return lambda clients=2, force=False: build_named(
        "mnist", Recipe.parse(clients), out, source, force
    )


def assert_refused_and_nothing_changes(folder, message, action, error=InputError):
    before = snapshot(folder)
    with pytest.raises(error, match=message):
        action()
    assert snapshot(folder) == before


def test_an_existing_scene_is_replaced_only_with_force(run, out, tmp_path):
    out.mkdir()
    run(3)
    assert_refused_and_nothing_changes(tmp_path, "pass --force", run)

    run(2, force=True)

    assert len(open_scene(out).clients) == 2
    assert not (out / "client-2").exists()
    assert {path.name for path in tmp_path.iterdir()} == {"mnist", "scene"}


@pytest.mark.parametrize("name", ["scene", "scene/thesis.tex"])
def test_force_never_replaces_what_is_not_a_scene(run, tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")

    assert_refused_and_nothing_changes(tmp_path, "not even --force", lambda: run(force=True))


def test_force_keeps_a_users_files_inside_a_scene(run, out, tmp_path):
    run()
    (out / "notes.txt").write_text("mine")

    assert_refused_and_nothing_changes(tmp_path, "notes.txt", lambda: run(force=True))


def test_force_keeps_a_source_inside_the_scene(run, out, tmp_path):
    run()
    inside = write_mnist(out / "test" / "raw")

    assert_refused_and_nothing_changes(
        tmp_path, "would be lost", lambda: build_named("mnist", Recipe.parse(), out, inside, True)
    )


def test_a_folder_that_appears_during_the_build_is_kept(out):
    def load_while_the_user_saves():
        out.mkdir()
        (out / "notes.txt").write_text("mine")
        return labelled(range(10))

    with pytest.raises(InputError, match="is not a scene"):
        build_scene(load_while_the_user_saves, Recipe.parse(2), out)
    assert snapshot(out) == {Path("notes.txt"): b"mine"}


def test_not_even_force_replaces_a_scene_that_was_built_meanwhile(out, tmp_path):
    def load_while_another_builds():
        write_scene(labelled(range(10)), Recipe.parse(3), out)
        return labelled(range(10))

    with pytest.raises(InputError, match="Another command"):
        build_scene(load_while_another_builds, Recipe.parse(2), out, force=True)
    assert len(open_scene(out).clients) == 3
    assert list(tmp_path.iterdir()) == [out]


def test_too_little_space_is_found_before_writing(run, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))

    assert_refused_and_nothing_changes(tmp_path, "too full .* needs 0.1 MB", run)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("replacing", [False, True])
@pytest.mark.parametrize(
    "full_at", ["client-0/inputs.npy", "test/*.json*", "truth/labels.npy", ".scene.json.partial"]
)
def test_a_disk_that_fills_leaves_no_half_scene(run, tmp_path, monkeypatch, full_at, replacing):
    if replacing:
        run(3)
    real_open = Path.open

    def open_on_a_filling_disk(path, mode="r", *arguments, **options):
        is_full = "w" in mode and path.match(full_at)
        return real_open(Path("/dev/full") if is_full else path, mode, *arguments, **options)

    monkeypatch.setattr(Path, "open", open_on_a_filling_disk)

    assert_refused_and_nothing_changes(tmp_path, "the disk is full", lambda: run(force=True))


def test_the_old_scene_returns_if_the_last_move_fails(run, tmp_path, monkeypatch):
    run(3)
    real_rename = Path.rename

    def rename(path, target):
        if path.name.endswith(".partial"):
            raise OSError(errno.ENOSPC, "No space left on device")
        return real_rename(path, target)

    monkeypatch.setattr(Path, "rename", rename)

    assert_refused_and_nothing_changes(tmp_path, "the disk is full", lambda: run(force=True))


def test_an_interrupted_build_leaves_nothing(run, tmp_path, monkeypatch):
    def interrupt(path):
        raise KeyboardInterrupt

    monkeypatch.setattr(shard, "sha256_of", interrupt)

    assert_refused_and_nothing_changes(tmp_path, None, run, KeyboardInterrupt)


def test_close_rates_give_different_scenes(out):
    data, seen = labelled(np.arange(1000) % 10), []
    for rate in (0.401, 0.404):
        write_scene(data, Recipe.parse(noise=f"global-sym={rate}"), out)
        facts = inspect_folder(out)
        assert facts.recipe["noise"] == f"global-sym={rate}"
        seen.append((facts.checksum, sum(client.flipped for client in facts.clients)))

    assert [flips for _, flips in seen] == [401, 404]
    assert seen[0][0] != seen[1][0]


def test_a_rebuild_reads_the_edited_source_and_no_cache(run, out, tmp_path):
    run()
    assert open_scene(out).clients[0].inputs.any()
    (tmp_path / "mnist/train-images-idx3-ubyte").write_bytes(idx_bytes(np.zeros((40, 28, 28))))

    run(force=True)

    assert not open_scene(out).clients[0].inputs.any()


def test_ids_of_a_subset_are_rows_of_the_source(out):
    data = labelled(np.arange(1000) % 10)

    write_scene(data, Recipe.parse(1, samples=50), out)

    (client,) = open_scene(out).clients
    assert client.ids.max() > 50 == len(client.ids)
    assert np.array_equal(client.inputs, data.train_inputs[client.ids])
    assert np.array_equal(client.labels, data.train_labels[client.ids])


def test_digits_needs_no_files(out):
    build_named("digits", Recipe.parse(1), out)

    facts = inspect_folder(out)
    assert facts.clients[0].size + facts.test_size == 1797


def test_building_digits_needs_no_importer_downloader_or_heavy_library():
    code = (
        "import sys, noisy_data.synthesis.build, noisy_data.synthesis.digits; print(*sys.modules)"
    )
    root = Path(build.__file__).parents[2]

    loaded = subprocess.check_output([sys.executable, "-c", code], text=True, cwd=root).split()

    assert not {"noisy_data.importing", "noisy_data.datasets"} & set(loaded)
    assert not {"torch", "torchvision", "scipy", "sklearn", "flwr"} & set(loaded)
