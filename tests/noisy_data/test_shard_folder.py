import shutil

import pytest

import fedsift
from noisy_data.storage.shard_folder import client_shard, is_shard_folder, open_shard_folder


@pytest.fixture
def add(tmp_path):
    def imported(name, table, **flags):
        (tmp_path / "rows.csv").write_text(table)
        return fedsift.import_data(tmp_path / "rows.csv", out=tmp_path / "shards" / name, **flags)

    return imported


def test_clients_agree_by_name_and_the_test_shard_adds_no_statistic(add, tmp_path, small_scene):
    south = add("south", "label,age\ndog,4\nemu,6\n")
    north = add("north", "AGE,label\n1,Dog\n1,cat\n1,cat\n", holdout=0.3)
    (tmp_path / "shards" / "notes").mkdir()
    before = open_shard_folder(north.parent)
    add("test", "age,label\n900,emu\n900,dog\n900,cat\n")

    found = open_shard_folder(north.parent)

    assert (before.test, len(before.holdouts()), found.test.manifest.size) == (None, 1, 3)
    assert found.task.classes == ("cat", "dog", "emu")
    assert found.task.columns[0].mean == 3
    assert found.checksum != before.checksum
    paths = [client_shard(north.parent, index) for index in (0, 1)]
    assert paths == [shard.folder for shard in found.clients] == [north, south]
    assert client_shard(small_scene, 1) == small_scene / "client-1"
    assert [is_shard_folder(f) for f in (north.parent, north, small_scene)] == [True, True, False]


def test_what_would_train_wrongly_is_named(add, tmp_path):
    north, folder = add("north", "age,label\n1,cat\n2,dog\n"), tmp_path / "shards"

    def refused(cause):
        with pytest.raises(fedsift.InputError, match=cause):
            open_shard_folder(folder)

    add("south", "years,label\n3,cat\n")
    refused(r"south lacks the column\(s\) 'age', which north has")
    add("south", "age,label\n1,dog\n2,dog\n", force=True)
    refused("north and .*south hold the same samples")
    (folder / "south" / "shard.json").unlink()
    refused("south is not a shard")
    shutil.rmtree(folder / "south")
    north.rename(folder / "west")
    add("north", "age,label\n5,cat\n")
    refused("both imported as 'north'")
