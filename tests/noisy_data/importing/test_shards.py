import errno

import numpy as np
import pytest

import fedsift
from noisy_data.importing import to_shard
from noisy_data.storage import shard as shard_module
from tests.noisy_data.importing.sources import PATIENTS, label_names, write, write_images
from tests.noisy_data.makers import snapshot

ROWS = [f"p{n},{n * n},{'ab'[n % 2]}" for n in range(20)]


@pytest.fixture
def table(tmp_path):
    return write(tmp_path / "t.csv", PATIENTS)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("classes.txt", "\ufeffNone\r\n\r\n CAT \r\nNA\r\n3\r\nfox, red\r\n"),
        ("classes.csv", 'class\nNone\nCAT\nNA\n3.0\n"fox, red"'),
        ("classes.txt", 'None, CAT, NA, 3, "fox, red"'),
    ],
)
def test_a_class_file_fixes_order_and_spelling(name, text, table, imported, tmp_path):
    shard = imported(table, classes=write(tmp_path / name, text))

    assert shard.manifest.task.classes == ("None", "CAT", "NA", "3", "fox, red")
    assert shard.manifest.task.fixed_classes
    assert shard.labels.tolist() == [1, 2, 3, 1, 0, 3]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("cats\nNA\nNone\n3", "row 5: 'cat' is not one of the classes. Did you mean 'cats'?"),
        ("cat\nCat", "more than once"),
        ("0,cat\n1,dog", "several columns"),
        ("\n", "0 classes"),
    ],
)
def test_a_wrong_class_file_is_named(text, expected, table, refused, tmp_path):
    assert expected in refused(table, classes=write(tmp_path / "classes.csv", text))


def test_the_held_out_part_is_apart_from_the_statistics(imported, tmp_path):
    def split(rows, **flags):
        path = write(tmp_path / "t.csv", "\n".join(["id,a,label", *rows]))
        return imported(path, holdout=0.25, **flags)

    shard = split(ROWS)
    held, column = shard.holdout(), shard.manifest.task.columns[0]

    assert sorted([*shard.ids, *held.ids]) == list(range(20))
    assert held.names == [f"p{n}" for n in held.ids]
    assert (column.count, column.mean) == (15, np.mean(shard.ids**2))
    assert set(split(ROWS[::-1]).holdout().names) == set(held.names)
    assert split([row.replace("a", "b") for row in ROWS]).holdout().names == held.names
    assert split(ROWS, seed=2).holdout().names != held.names


def test_pixel_statistics_leave_out_the_held_out_part(imported, tmp_path):
    shard = imported(write_images(tmp_path / "i", ["a/1.png", "a/2.png"]), holdout=0.01)

    assert shard.holdout().manifest.size == 1
    expected = shard.inputs.mean((0, 1, 2)) / 255
    np.testing.assert_allclose(shard.manifest.task.mean, expected, atol=1e-4)


def test_only_a_shard_is_replaced_and_only_with_force(table, tmp_path):
    out = fedsift.import_data(table, out=tmp_path / "shard")
    write(table, "a,label\n1,x")

    with pytest.raises(fedsift.InputError, match="--force"):
        fedsift.import_data(table, out=out)
    fedsift.import_data(table, out=out, force=True)
    assert label_names(shard_module.open_shard(out)) == ["x"]
    write(out / "audit.csv", "a day's work")
    with pytest.raises(fedsift.InputError, match=r"audit\.csv"):
        fedsift.import_data(table, out=out, force=True)


@pytest.mark.parametrize("out", [".", "scans", "scans/cat", "scans/cat/1.png", "old/holdout"])
def test_no_out_damages_the_source_or_another_shard(out, tmp_path):
    root = write_images(tmp_path / "scans", ["cat/1.png", "cat/2.png"])
    fedsift.import_data(root, out=tmp_path / "old", holdout=0.5)
    before = snapshot(tmp_path)

    with pytest.raises(fedsift.InputError, match="--out"):
        fedsift.import_data(root, out=tmp_path / out, force=True)

    assert snapshot(tmp_path) == before


def test_a_shard_inside_its_source_is_not_read_as_a_class(tmp_path):
    root = write_images(tmp_path / "scans", ["cat/1.png"])
    first = snapshot(fedsift.import_data(root, out=root / "shard"))

    assert snapshot(fedsift.import_data(root, out=root / "shard", force=True)) == first


@pytest.mark.parametrize("force", [False, True])
def test_a_shard_that_was_imported_meanwhile_is_kept(force, table, tmp_path, monkeypatch):
    out, other = tmp_path / "shard", write(tmp_path / "other.csv", "a,label\n1,x")

    def import_another(*arguments):
        monkeypatch.undo()
        fedsift.import_data(other, out=out)

    monkeypatch.setattr(to_shard, "check_free_space", import_another)
    with pytest.raises(fedsift.InputError, match="--out"):
        fedsift.import_data(table, out=out, force=force)

    assert label_names(shard_module.open_shard(out)) == ["x"]
    assert set(tmp_path.iterdir()) == {table, other, out}


def test_a_full_disk_leaves_the_old_shard(table, tmp_path, monkeypatch):
    out = fedsift.import_data(table, out=tmp_path / "shard")
    before = snapshot(tmp_path)

    def fail(path):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(shard_module, "sha256_of", fail)
    with pytest.raises(fedsift.InputError, match="disk is full"):
        fedsift.import_data(table, out=out, holdout=0.5, force=True)

    assert snapshot(tmp_path) == before
