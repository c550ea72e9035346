import numpy as np
import pytest

from noisy_data.importing.arrays import source
from tests.noisy_data.importing.sources import label_names, write
from tests.noisy_data.makers import pixels

IMAGES, LABELS = pixels(4, 6, 8, 3), np.array([0, 10, 2, 0])


def saved(folder, **arrays):
    np.savez_compressed(folder / "data.npz", **arrays)
    return folder / "data.npz"


@pytest.mark.parametrize(
    "arrays",
    [
        {"x": IMAGES, "y": LABELS},
        {"X": IMAGES / 255, "Y": LABELS.astype(float)},
        {"images": IMAGES.transpose(0, 3, 1, 2).astype(int), "labels": LABELS[:, None]},
        {"arr_0": IMAGES.astype(np.uint16) * 257, "arr_1": np.eye(11)[LABELS]},
        {"x_train": IMAGES.astype(np.float16), "y_train": LABELS.astype("S"), "x_test": IMAGES[:1]},
    ],
)
def test_images_under_their_usual_names_and_types(arrays, imported, tmp_path):
    shard = imported(saved(tmp_path, **arrays))

    np.testing.assert_array_equal(shard.inputs, IMAGES)
    assert (label_names(shard), shard.names) == (["0", "10", "2", "0"], ["0", "1", "2", "3"])
    assert shard.manifest.task.classes == ("0", "2", "10")


def test_grey_images_with_ids_and_class_names(imported, tmp_path):
    path = saved(tmp_path, x=IMAGES[:2, ..., 0], y=[1, 0], ids=["007", "a"])

    shard = imported(path, classes=write(tmp_path / "classes.txt", "dog\ncat\n"))

    np.testing.assert_array_equal(shard.inputs, IMAGES[:2, ..., :1])
    assert (shard.names, label_names(shard)) == (["007", "a"], ["cat", "dog"])


def test_features(imported, tmp_path):
    values = [[1, np.nan], [3, 4]]

    shard = imported(saved(tmp_path, x=values, y=["a", "b"], columns=["age", "size"]))

    np.testing.assert_array_equal(shard.inputs, values)
    assert [(c.name, c.mean) for c in shard.manifest.task.columns] == [("age", 2), ("size", 4)]


@pytest.mark.parametrize(
    ("arrays", "expected"),
    [
        ({"x": IMAGES, "y": LABELS.astype(object)}, "Python objects"),
        ({"pictures": IMAGES, "y": LABELS}, "It has 'pictures', 'y'"),
        ({"x": IMAGES, "y": LABELS[:3]}, "a list of 4"),
        ({"x": IMAGES - 128.0, "y": LABELS}, "Scale them"),
        ({"x": np.zeros((4, 5, 5, 5)), "y": LABELS}, "1, 3 or 4 channels"),
        ({"x": np.zeros((0, 5)), "y": LABELS[:0]}, "shape (0, 5)"),
        ({"x": [[1], [np.inf]], "y": [0, 1]}, "index 1: inf under 'x0'"),
        ({"x": [[[0.5]], [[np.nan]]], "y": [np.nan, 1]}, "index 0: no label\n  - index 1: the im"),
    ],
)
def test_bad_arrays_are_named(arrays, expected, refused, tmp_path):
    assert expected in refused(saved(tmp_path, **arrays))


def test_a_damaged_or_inflated_file_is_refused(refused, tmp_path, monkeypatch):
    monkeypatch.setattr(source, "MAX_UNPACKED_BYTES", 2**20)
    path = saved(tmp_path, x=np.zeros((4, 2**16)), y=LABELS)

    assert "unpacks to 2 MiB" in refused(path)
    path.write_bytes(path.read_bytes()[:-30])
    assert "Cannot read" in refused(path)
