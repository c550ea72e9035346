import itertools

import numpy as np
import pytest
from sklearn.neighbors import KNeighborsClassifier

import fedsift
from noisy_data.storage.scene import open_scene
from tests.noisy_data.importing.sources import write, write_images
from tests.noisy_data.importing.test_dicom import write_dicom

VISITS = 5


@pytest.fixture
def visits(tmp_path):
    """100 patients with near-equal rows, and a random label for each patient."""

    def table(column, with_ids=False):
        rng = np.random.default_rng(0)
        features, labels = rng.normal(size=(100, 2)), rng.integers(2, size=100)
        rows = [f"{'id,' * with_ids}{column},a,b,site,label"]
        for row in range(100 * VISITS):
            a, b = features[n := row // VISITS] + rng.normal(size=2) / 1000
            name = f"p{n}" if row % 2 else f"P{n} "
            rows.append(f"{f'r{row},' * with_ids}{name},{a:.5f},{b:.5f},{'uv'[n % 2]},{labels[n]}")
        return write(tmp_path / "t.csv", "\n".join(rows))

    return table


def are_apart(shards):
    patients = [set(shard.ids // VISITS) for shard in shards]
    return all(one.isdisjoint(other) for one, other in itertools.combinations(patients, 2))


@pytest.mark.parametrize(
    ("column", "with_ids", "flags"),
    [
        ("id", False, {}),
        ("patient_id", False, {}),
        ("patient", False, {}),
        ("MRN", True, {}),
        ("family", True, {"group_column": "Family"}),
    ],
)
def test_a_patient_stays_on_one_side_of_a_holdout(column, with_ids, flags, visits, imported):
    shard = imported(visits(column, with_ids), holdout=0.2, **flags)
    held = shard.holdout()

    nearest = KNeighborsClassifier(1).fit(shard.inputs, shard.labels)
    assert are_apart([shard, held])
    assert (len(set(shard.groups)), len(set(held.groups))) == (80, 20)
    assert nearest.score(held.inputs, held.labels) < 0.75
    assert shard.manifest.task.input_type.headings() == ["a", "b", "site"]


@pytest.mark.parametrize(
    "partition",
    ["iid", "noniid-quantity=1", "noniid-labeldir=0.5", "noniid-#label=1", "column=site"],
)
def test_a_patient_is_in_one_part_of_a_scene(partition, visits, tmp_path):
    flags = {"partition": partition, "clients": None if "=site" in partition else 3, "holdout": 0.2}

    scene = open_scene(fedsift.build(visits("patient_id"), out=tmp_path / "scene", **flags))

    shards = [scene.test, *scene.clients, *(client.holdout() for client in scene.clients)]
    assert are_apart(shards)
    assert (scene.test.manifest.size, sum(shard.manifest.size for shard in shards)) == (100, 500)


def test_a_patients_labels_may_differ_once_the_column_is_named(imported, refused, tmp_path):
    path = write(tmp_path / "t.csv", "patient_id,a,label\n7,1,x\n007,2,x\n7,3,y\n8,4,x\nn/a,5,x")

    assert "--group-column" in refused(path)
    assert "row 6: no 'patient_id'" in refused(path, group_column="patient_id")
    groups = imported(path, group_column="patient_id", skip_bad=True).groups
    assert groups[0] == groups[1] == groups[2] != groups[3]


def test_only_some_repeated_ids_group(imported, tmp_path):
    def groups(column, cells, **flags):
        rows = (f"r{n},{cell},1,x" for n, cell in enumerate(cells))
        path = write(tmp_path / "t.csv", "\n".join([f"id,{column},a,label", *rows]))
        return imported(path, **flags).groups

    assert groups("site_id", "112") is None
    assert groups("patient_id", "123") is None
    assert groups("patient_id", "111") is None
    assert groups("patient_id", "112", ignore="patient_id") is None
    assert len(set(groups("patient_id", ["1", "1", "", ""]))) == 3


def test_an_id_at_two_sites_names_both_readings(tmp_path):
    rows = (f"{site},{n},1,{'xy'[n % 2]}" for site in "uv" for n in range(5))
    path = write(tmp_path / "t.csv", "\n".join(["site,who,a,label", *rows]))
    flags = {"out": tmp_path / "scene", "partition": "column=site"}

    with pytest.raises(fedsift.InputError, match="--group-column 'site,who'"):
        fedsift.build(path, group_column="who", **flags)
    assert len(open_scene(fedsift.build(path, group_column="site,who", **flags)).clients) == 2


def test_a_label_sheet_and_an_npz_file_have_groups_and_corrections_keep_them(imported, tmp_path):
    root = write_images(tmp_path / "i", ["1.png", "2.png", "3.png"])
    labels = write(tmp_path / "t.csv", "file,Patient ID,dx\n1.png,a,x\n2.png,b,y\n3.png,a,y")
    np.savez(tmp_path / "d.npz", x=np.eye(3), y=[0, 1, 1], who=["a", "b", "a"])
    corrections = write(tmp_path / "c.csv", "index,label\n0,y")

    shard = imported(root, labels=labels)

    assert shard.groups[0] == shard.groups[2] != shard.groups[1]
    assert (imported(tmp_path / "d.npz", group_column="who").groups == shard.groups).all()
    assert (imported(shard.folder, corrections=corrections).groups == shard.groups).all()


def test_dicom_files_group_by_their_patient(imported, tmp_path):
    for n in range(12):
        path = tmp_path / "scans" / "ab"[n % 2] / f"{n}.dcm"
        write_dicom(path, np.full((4, 4), n, np.uint16), PatientID=f"MRN-{n // 3}")

    shard = imported(tmp_path / "scans", holdout=0.25)

    assert len({int(name[2:-4]) // 3 for name in shard.holdout().names}) == 1
    assert (shard.manifest.size, len(set(shard.groups))) == (9, 3)
    assert not any(b"MRN" in file.read_bytes() for file in shard.folder.rglob("*.*"))
