import numpy as np
import pytest

from fedsift_base.errors import InputError
from noisy_data.importing.unlabelled import read_unlabelled
from noisy_data.schema.columns import Encoder
from tests.noisy_data.importing.sources import PATIENTS, write, write_images
from tests.noisy_data.makers import pixels


@pytest.mark.parametrize(
    ("shape", "flags"), [((6, 8), {}), ((90, 70, 3), {}), ((90, 70, 3), {"channels": "grey"})]
)
def test_images_are_prepared_as_import_prepares_them(shape, flags, imported, tmp_path):
    root = write_images(tmp_path / "i", ["a/1.png", "b/deep/2.png", "b/deep/3.png"], shape)
    shard = imported(root, **flags)
    np.savez(tmp_path / "d.npz", x=pixels(*shape, seed=0)[None])

    found = read_unlabelled(root, shard.manifest.task)

    assert (found.names, len(found.inputs), found.task.columns) == (shard.names, 3, ())
    np.testing.assert_array_equal(np.asarray(found.inputs[1:]), shard.inputs[1:])
    for path in (root / "a" / "1.png", tmp_path / "d.npz"):
        single = read_unlabelled(path, shard.manifest.task)
        np.testing.assert_array_equal(np.asarray(single.inputs), shard.inputs[:1])


def test_bad_images_are_listed_or_skipped(imported, tmp_path):
    root = write_images(tmp_path / "i", ["a/2.png"])
    task = imported(root).manifest.task
    write(root / "1.png", "")
    write(root / "3.jpg", "")

    with pytest.raises(InputError, match=r"(?s)1\.png.*3\.jpg"):
        read_unlabelled(root, task)
    assert read_unlabelled(root, task, skip_bad=True).names == ["a/2.png"]
    with pytest.raises(InputError, match="Pass images"):
        read_unlabelled(write(tmp_path / "t.csv", PATIENTS), task)


def test_columns_are_found_by_name(imported, tmp_path):
    shard = imported(write(tmp_path / "t.csv", PATIENTS))
    task = shard.manifest.task
    new = write(tmp_path / "new.csv", "City;note;WEIGHT;age\nzürich;x;70,5;31\n;y;64;52")

    found = read_unlabelled(new, task)

    assert found.names == ["1", "2"]
    np.testing.assert_array_equal(
        Encoder(found.task.columns, task.columns)(found.inputs),
        Encoder(task.columns, task.columns)(shard.inputs[[0, 3]]),
    )
    assert read_unlabelled(tmp_path / "t.csv", task).names == shard.names
    with pytest.raises(InputError, match="lacks 'weight', 'city'"):
        read_unlabelled(write(new, "age\n3"), task)
    with pytest.raises(InputError, match="row 2: 'old' under 'age'"):
        read_unlabelled(write(new, "age,weight,city\nold,1,7"), task)


def test_an_array_of_features_must_have_the_trained_width(imported, tmp_path):
    path = tmp_path / "d.npz"
    np.savez(path, x=[[1, 2]], y=[0])
    task = imported(path).manifest.task

    assert read_unlabelled(path, task).inputs.tolist() == [[1, 2]]
    np.savez(path, x=[[1, 2, 3]])
    with pytest.raises(InputError, match="3 features"):
        read_unlabelled(path, task)
