import csv

import openpyxl
import pytest

import fedsift
from noisy_data.importing.unlabelled import read_unlabelled
from noisy_data.schema.input_types.text import MAX_CHARACTERS
from noisy_data.storage.scene import open_scene
from noisy_data.synthesis.truth import read_true_labels
from tests.noisy_data.importing.sources import write
from tests.support import write_csv

TEXTS = ['He said "no", twice', "two\nlines; one | bar", "=1+1", "NA", "007", "Größe 温度 🙂"]
ROWS = [{"id": f"r{n}", "Body": text, "label": "ab"[n % 2]} for n, text in enumerate(TEXTS)]


def reviews(count):
    """Every fourth label is wrong."""
    return [
        {
            "text": f"review number {n} of many",
            "label": "ab"[(n + (n % 4 == 0)) % 2],
            "true_label": "ab"[n % 2],
            "site": f"s{n % 3}",
        }
        for n in range(count)
    ]


@pytest.mark.parametrize("separator", [",", ";", "\t", "xlsx"])
def test_texts_are_kept_as_they_are(separator, imported, tmp_path):
    path = tmp_path / ("t.xlsx" if separator == "xlsx" else "t.csv")
    if separator == "xlsx":
        book = openpyxl.Workbook()
        for row in (ROWS[0].keys(), *(row.values() for row in ROWS)):
            book.active.append(list(row))
        book.active["B4"].data_type = "s"
        book.save(path)
    else:
        write_csv(path, ROWS, delimiter=separator)

    shard = imported(path, text_column="body")

    assert list(shard.originals()) == TEXTS
    assert shard.names == [row["id"] for row in ROWS]
    assert shard.labels.tolist() == [0, 1] * 3
    assert list(read_unlabelled(path, shard.manifest.task).originals()) == TEXTS


def test_empty_and_overlong_texts_are_named_or_skipped(imported, refused, tmp_path):
    texts = ["fine", " ", "x" * MAX_CHARACTERS, "\u200b", "x" * (MAX_CHARACTERS + 1)]
    path = write_csv(tmp_path / "t.csv", [{"text": text, "label": "a"} for text in texts])
    limit = csv.field_size_limit()

    message = refused(path, text_column="text")

    assert "row 3: the text is empty\n  - row 5: the text is empty" in message
    assert "row 6: the text has 1,000,001 characters, over the limit of 1,000,000" in message
    assert list(imported(path, text_column="text", skip_bad=True).inputs) == texts[0:3:2]
    assert csv.field_size_limit() == limit


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({}, "pass --text-column 'text'"),
        ({"text_column": "txt"}, "no column 'txt' for --text-column"),
        ({"text_column": "label"}, "both the text and the label"),
        ({"text_column": "text", "categorical": "site"}, "--categorical cannot apply"),
    ],
)
def test_a_wrong_flag_is_named(flags, cause, refused, tmp_path):
    assert cause in refused(write_csv(tmp_path / "t.csv", reviews(30)), **flags)


def test_other_columns_are_not_inputs(imported, tmp_path, caplog):
    rows = reviews(12)
    full = write_csv(tmp_path / "a.csv", rows)
    bare = write_csv(tmp_path / "b.csv", [{"text": row["text"], "label": "z"} for row in rows])

    shards = [imported(path, text_column="text") for path in (full, bare)]

    assert shards[0].inputs_checksum == shards[1].inputs_checksum
    assert not shards[0].manifest.task.columns
    imported(full, ignore="text")
    assert "'true_label' would be a feature" in caplog.text


def test_a_lone_column_of_texts_is_not_split(imported, tmp_path):
    task = imported(write_csv(tmp_path / "t.csv", reviews(4)), text_column="text").manifest.task
    path = write(tmp_path / "new.txt", 'note\nfirst; and | more\n"second, quoted"\n')

    new = read_unlabelled(path, task, text_column="note")

    assert list(new.originals()) == ["first; and | more", "second, quoted"]


@pytest.mark.parametrize("with_test_file", [False, True])
def test_a_scene_trains_on_one_column_of_labels_and_scores_by_another(with_test_file, tmp_path):
    rows = reviews(60)
    by_text = {row["text"]: row for row in rows}
    clean = [{"label": row["true_label"], "text": row["text"]} for row in rows[:5]]

    scene = open_scene(
        fedsift.build(
            write_csv(tmp_path / "t.csv", rows),
            out=tmp_path / "scene",
            text_column="text",
            label_column="true_label",
            noise="real=label",
            partition="column=site",
            holdout=0.2,
            test=write_csv(tmp_path / "test.csv", clean) if with_test_file else None,
        )
    )

    def column(shard, name):
        return [by_text[text][name] for text in shard.originals()]

    for n, (shard, truth) in enumerate(zip(scene.clients, read_true_labels(scene), strict=True)):
        assert ["ab"[label] for label in truth] == column(shard, "true_label")
        for part in (shard, shard.holdout()):
            assert ["ab"[label] for label in part.labels] == column(part, "label")
            assert set(column(part, "site")) == {f"s{n}"}
    assert ["ab"[label] for label in scene.test.labels] == column(scene.test, "true_label")


def test_neither_column_of_labels_becomes_a_tables_feature(tmp_path):
    path = write_csv(tmp_path / "t.csv", reviews(20))
    flags = {"out": tmp_path / "scene", "clients": 1, "ignore": "text", "noise": "real=label"}

    with pytest.raises(fedsift.InputError, match="name the true labels with --label-column"):
        fedsift.build(path, **flags)
    scene = open_scene(fedsift.build(path, label_column="true_label", **flags))

    assert [column.name for column in scene.test.manifest.task.columns] == ["site"]
