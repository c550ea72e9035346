import numpy as np
import pytest

import fedsift
from noisy_data.storage.scene import open_scene
from tests.noisy_data.importing.sources import label_names, write, write_images
from tests.noisy_data.makers import pixels

SITES = ["Oslo", "bern", "Bern", "bern"]


@pytest.fixture
def table(tmp_path):
    rows = [f"p{n},{n},{'uv'[n % 2]},{SITES[n % 4]},{'ab'[n >= 30]}" for n in range(40)]
    return write(tmp_path / "t.csv", "\n".join(["id,size,kind,site,label", *rows]))


@pytest.fixture
def built(tmp_path):
    return lambda path, **flags: open_scene(fedsift.build(path, out=tmp_path / "scene", **flags))


def test_a_table_is_split_and_corrupted_with_its_ids(table, built):
    scene = built(str(table), clients=2, noise="global-sym=0.5", holdout=0.25)
    shards = [*scene.clients, *(client.holdout() for client in scene.clients), scene.test]

    assert sorted(np.concatenate([shard.ids for shard in shards])) == list(range(40))
    for shard in shards:
        assert shard.names == [f"p{n}" for n in shard.ids]
        assert shard.inputs[:, 0].tolist() == shard.ids.tolist()
    assert label_names(scene.test) == ["a"] * 6 + ["b"] * 2
    assert sum(np.sum(shard.labels != (shard.ids >= 30)) for shard in shards) == 16
    trained_on = np.concatenate([client.ids for client in scene.clients])
    assert scene.test.manifest.task.columns[0].mean == pytest.approx(trained_on.mean())


def test_a_client_for_each_value_of_a_column(table, built):
    scene = built(table, partition="column=Site", test_share=0.1)
    facts = fedsift.inspect(scene.folder)

    assert [set(client.ids % 4) for client in scene.clients] == [{1, 2, 3}, {0}]
    assert [client.size for client in facts.clients] == [27, 9]
    assert facts.notes == ["client-0 holds Site = bern.", "client-1 holds Site = Oslo."]
    assert [column.name for column in scene.test.manifest.task.columns] == ["size", "kind"]


def test_a_test_table_is_matched_by_name(table, built, tmp_path):
    test = write(tmp_path / "test.csv", "label;KIND;size;note\nB;V;1,5;x\nA0;w;2;y\n")

    scene = built(table, clients=1, ignore=["site"], test=test)

    assert scene.test.manifest.task.classes == ("a", "A0", "b")
    assert label_names(scene.test) == ["b", "A0"]
    assert label_names(scene.clients[0]).count("b") == 10
    np.testing.assert_array_equal(scene.test.inputs, [[1.5, 1], [2, np.nan]])


def test_images_with_a_table_and_a_test_folder(built, tmp_path):
    root = write_images(tmp_path / "train", ["1.png", "2.png", "3.png"])
    labels = write(tmp_path / "t.csv", "file,dx,ward\n1,cat,x\n2,dog,y\n3,dog,x")
    test = write_images(tmp_path / "test", ["Dog/9.png"], shape=(20, 20))

    scene = built(root, labels=labels, label_column="dx", partition="column=ward", test=test)

    assert [client.names for client in scene.clients] == [["1.png", "3.png"], ["2.png"]]
    np.testing.assert_array_equal(scene.clients[1].inputs[0], pixels(6, 8, 3, seed=1))
    assert (scene.test.inputs.shape, label_names(scene.test)) == ((1, 6, 8, 3), ["dog"])


def test_a_second_table_labels_test_images_in_the_same_folder(built, tmp_path):
    root = write_images(tmp_path / "all", ["1.png", "2.png"])
    tables = [write(tmp_path / f"{n}.csv", f"file,label\n{n},cat") for n in (1, 2)]

    scene = built(root, clients=1, labels=tables[0], test_labels=tables[1])

    assert (scene.clients[0].names, scene.test.names) == (["1.png"], ["2.png"])


def test_an_npz_file_brings_its_own_test_part(built, tmp_path):
    images = pixels(5, 4, 4)
    np.savez(tmp_path / "d", x_train=images[:4], y_train=[0, 1] * 2, x_test=images[4:], y_test=[1])

    scene = built(tmp_path / "d.npz", clients=2)

    np.testing.assert_array_equal(scene.test.inputs[..., 0], images[4:])
    assert [client.manifest.size for client in scene.clients] == [2, 2]


@pytest.mark.parametrize(
    ("dataset", "flags", "expected"),
    [
        ("t.csv", {"partition": "column=ward"}, "no column 'ward'"),
        ("t.csv", {"partition": "column=site", "clients": 3}, "Leave out --clients"),
        ("t.csv", {"test": "t.csv"}, "is the training data"),
        ("t.csv", {"test": "u.csv", "test_share": 0.1}, "Pass one"),
        ("t.csv", {"test_share": 0}, "above 0"),
        ("t.csv", {"source": "."}, "--source"),
        ("u.csv", {}, "no such path"),
        ("mnist", {"labels": "t.csv"}, "--labels cannot apply"),
        ("mnist", {"test_share": 0.1}, "its own test set"),
    ],
)
def test_flags_that_do_not_fit_are_refused(dataset, flags, expected, table, built, monkeypatch):
    monkeypatch.chdir(table.parent)

    with pytest.raises(fedsift.InputError, match=expected):
        built(dataset, **flags)


@pytest.mark.parametrize("tested", [2, 6])
def test_bare_ids_in_an_npz_file_belong_to_the_training_part(tested, built, tmp_path):
    ids, test = list("abcdef"), {"x_test": np.ones((tested, 6)), "y_test": [1] * tested}
    np.savez(tmp_path / "d", x=np.eye(6), y=[0, 1] * 3, ids=ids, **test)

    scene = built(tmp_path / "d.npz", clients=1)

    assert sorted(scene.clients[0].names) == ids
    assert scene.test.names == [str(n) for n in range(tested)]


def test_test_inputs_never_get_the_training_labels(built, tmp_path):
    np.savez(tmp_path / "d", x=np.eye(2), y=[0, 1], x_test=np.ones((2, 2)))

    with pytest.raises(fedsift.InputError, match="Name it 'y_test'"):
        built(tmp_path / "d.npz", clients=1)
