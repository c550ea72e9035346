import pytest

import fedsift
from noisy_data.csv_out import csv_bytes
from noisy_data.importing.corrections import may_be_reformatted
from noisy_data.storage.shard import open_shard
from tests.noisy_data.importing.sources import label_names, write, write_images, write_xlsx

HEADER = ["index", "sample", "label", "suggested", "score", "flagged"]


@pytest.fixture
def source(tmp_path):
    rows = [f"{n:03},{n},{['dog', '=cat'][n % 2]}" for n in range(12)]
    return write(tmp_path / "t.csv", "\n".join(["id,a,label", *rows]))


@pytest.fixture
def shard(source, imported):
    return imported(source, holdout=0.25)


def audit_rows(shard, suggested="dog"):
    pairs = enumerate(zip(shard.names, label_names(shard), strict=True))
    return [[index, name, label, suggested, 0.5, False] for index, (name, label) in pairs][::-1]


def saved(path, rows):
    path.write_bytes(csv_bytes(HEADER, rows))
    return path


def test_the_source_and_the_shard_take_the_same_corrections(
    source, shard, imported, tmp_path, caplog
):
    rows, expected = audit_rows(shard, suggested="bird"), label_names(shard)
    rows[0][2], expected[8] = "Bird", "bird"
    rows[1][2] = expected[7] = "dog" if expected[7] == "=cat" else "=cat"
    file = saved(tmp_path / "audit.csv", rows[:5])
    held = shard.holdout().names, label_names(shard.holdout())

    again = imported(source, holdout=0.25, corrections=file)
    fedsift.import_data(shard.folder, out=shard.folder, corrections=file, force=True)

    assert label_names(again) == expected
    assert again.manifest.task.classes == ("=cat", "bird", "dog")
    assert (again.holdout().names, label_names(again.holdout())) == held
    assert open_shard(shard.folder).manifest == again.manifest
    assert caplog.text.count("Changed 2 labels.") == 2


def test_a_workbook_with_reformatted_ids_and_more_columns(shard, imported, tmp_path):
    rows = [
        ["seen", "DOG ", int(name), float(index), "ok"] for index, name, *_ in audit_rows(shard)
    ]
    file = write_xlsx(tmp_path / "a.xlsx", [["Review"], ["", "Label", "Sample", "Index"], *rows])

    assert label_names(imported(shard.folder, corrections=file)) == ["dog"] * 9


def test_images_and_classes_that_lose_their_zeros(imported, tmp_path):
    shard = imported(write_images(tmp_path / "i", ["01/a.png", "02/b.png", "1-2/c.png"]))
    rows = "index;sample;label\n1;01/a.png;2\n0;1-2/c.png;02-Jan\n2;02/b.png;2"

    corrected = imported(shard.folder, corrections=write(tmp_path / "a.csv", rows))

    assert label_names(corrected) == ["1-2", "02", "02"]
    assert (corrected.inputs == shard.inputs).all()


def test_an_unedited_file_says_which_column_to_edit(shard, imported, tmp_path, caplog):
    file = saved(tmp_path / "audit.csv", audit_rows(shard))

    assert imported(shard.folder, corrections=file).manifest == shard.manifest
    assert "the 'label' column is the one to edit" in caplog.text


def test_index_and_label_are_enough(shard, imported, tmp_path, caplog):
    file = write(tmp_path / "a.csv", "index,label\n" + "".join(f"{n},dog\n" for n in range(9)))

    assert label_names(imported(shard.folder, corrections=file)) == ["dog"] * 9
    assert "Without a 'sample' column" in caplog.text


def test_the_file_of_another_shard_is_refused(source, shard, refused, tmp_path):
    file = saved(tmp_path / "audit.csv", audit_rows(shard))

    assert "does not fit this shard" in refused(source, corrections=file, skip_bad=True)
    assert "past the shard's 6" in refused(source, corrections=file, holdout=0.5)
    assert "no column 'index'" in refused(source, corrections=source)
    assert "shard already" in refused(shard.folder)


def test_bad_corrections_are_listed_at_once(shard, imported, refused, tmp_path):
    rows = audit_rows(shard)
    rows[0][2], rows[1][2], rows[2][0], rows[3][2] = "dgo", "", "-1", "dog"
    file = saved(tmp_path / "audit.csv", [*rows, [*rows[3][:2], "=cat"]])

    message = refused(shard.folder, corrections=file)

    assert "row 2: 'dgo' is not one of the classes. Did you mean 'dog'?" in message
    assert "row 3: no label" in message
    assert "row 4: the index '-1'" in message
    assert "row 5: index 5 has another label in row 11" in message
    assert imported(shard.folder, corrections=file, skip_bad=True).manifest == shard.manifest


def test_a_fixed_class_list_grows_only_by_a_new_one(source, imported, refused, tmp_path):
    shard = imported(source, classes=write(tmp_path / "two.txt", "dog\n=cat"))
    file = saved(tmp_path / "audit.csv", [[0, "000", "fox", "fox"]])

    assert "--classes" in refused(shard.folder, corrections=file)
    assert "lacks '=cat'" in refused(shard.folder, classes=write(tmp_path / "one.txt", "dog"))
    three = write(tmp_path / "three.txt", "fox\n=cat\ndog")
    assert imported(shard.folder, corrections=file, classes=three).labels[:3].tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("original", "cell", "fits"),
    [
        ("007", "7", True),
        ("1.50", "1,5", True),
        ("12345678901234567890", "1.23457E+19", True),
        ("12345678901234567890", "12345678901234500000", True),
        ("12E3", "1,20E+04", True),
        ("3-4", "04-Mar", True),
        ("MARCH1", "2026-03-01", True),
        ("2024-01-02", "1/2/24", True),
        ("Łódź.png", "?ód?.png", True),
        ("007", "8", False),
        ("1000001", "1000002", False),
        ("2024-001", "2024-002", False),
        ("a/1.png", "b/1.png", False),
        ("7", "", False),
    ],
)
def test_what_a_spreadsheet_can_make_of_an_id(original, cell, fits):
    assert may_be_reformatted(original, cell) is fits
