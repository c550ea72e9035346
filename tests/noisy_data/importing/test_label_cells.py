import numpy as np
import pytest

import fedsift
from noisy_data.storage.scene import open_scene
from tests.noisy_data.importing.sources import label_names, write, write_images


@pytest.fixture
def labelled(tmp_path):
    def table(*labels, name="t.csv"):
        rows = (f'{n},"{label}"' for n, label in enumerate(labels))
        return write(tmp_path / name, "\n".join(["a,label", *rows]))

    return table


@pytest.mark.parametrize(
    ("classes", "marks"),
    [
        (["0", "1"], ["NaN", "NULL", "nan", "None", "NA", "unknown"]),
        (["healthy", "sick"], ["?", "-", "n/a", "N/A", "null", "\u2014", "."]),
    ],
)
def test_a_mark_for_no_value_is_a_missing_label(classes, marks, labelled, imported, refused):
    path = labelled(*classes, *marks)

    message = refused(path)

    for row, mark in enumerate(marks, start=4):
        assert f"row {row}: no label, but '{mark}'" in message
    assert label_names(imported(path, skip_bad=True)) == classes


@pytest.mark.parametrize(
    "labels",
    [
        ["None", "Mild", "Severe"],
        ["-", "+", "++"],
        ["-1", "1"],
        ["<=50K", ">50K"],
        ["A", "A-", "A+"],
        ["1.5", "15"],
        ["3+3", "3+4", "4+3"],
        ["animal|cat", "animal|dog"],
        ["good", "very good", "tench, Tinca tinca"],
        ["apple", "pie", "apple pie", "pear"],
        ["good", "bad", "average"],
        ["Total", "Partial", "Total"],
    ],
)
def test_these_are_plain_classes(labels, labelled, imported, caplog):
    assert label_names(imported(labelled(*labels))) == labels
    assert "look alike" not in caplog.text


def test_a_listed_class_is_one_whatever_it_looks_like(labelled, imported, tmp_path):
    labels = ["nan", "a", "b", "a|b", "1.0000", "Total"]
    classes = write(tmp_path / "classes.txt", "\n".join(labels))

    assert label_names(imported(labelled(*labels), classes=classes)) == labels


def test_a_folder_called_null_is_a_class(imported, tmp_path):
    shard = imported(write_images(tmp_path / "i", ["null/1.png", "1/1.png"]))

    assert shard.manifest.task.classes == ("1", "null")


@pytest.mark.parametrize(
    "one", ["1.0000", "1,0000", "1.000", "+1", "\uff11", "1.000000000000000000e+00"]
)
def test_spellings_of_a_number_are_one_class(one, labelled, imported):
    assert label_names(imported(labelled("1", one, "0"))) == ["1", "1", "0"]


@pytest.mark.parametrize(
    "both",
    [
        "Effusion|Mass",
        "Effusion; Edema",
        "Mass, Effusion",
        "Mass+Effusion",
        "Mass Effusion",
        "['Mass', 'Edema']",
    ],
)
def test_several_labels_are_refused(both, labelled, imported, refused):
    path = labelled("Effusion", "Mass", both)

    message = refused(path)

    assert f"several labels, as in row 4: '{both}'" in message
    assert "--label-column" in message
    assert label_names(imported(path, skip_bad=True)) == ["Effusion", "Mass"]


@pytest.mark.parametrize(
    ("header", "row", "footer"),
    [
        ("label,a,b", "{label},{n},2", "Total,552,46"),
        ("label,a,b", "{label},{n},2", "Grand total:,552,46"),
        ("id,a,label", "p{n},2,{n}", "Summe,48,1"),
    ],
)
def test_a_row_of_totals_is_a_fault(header, row, footer, imported, refused, tmp_path):
    rows = [row.format(label="xy"[n % 2], n=n % 2) for n in range(24)]
    path = write(tmp_path / "t.csv", "\n".join([header, *rows, footer]))

    assert "row 26: '" + footer.partition(",")[0] + "' marks a row of totals" in refused(path)
    assert imported(path, skip_bad=True).manifest.size == 24


@pytest.mark.parametrize("tested", [["<=50K.", ">50K."], ["<=50K", ">50K."]])
def test_test_labels_that_end_in_a_full_stop_are_matched_in_the_message(tested, labelled, tmp_path):
    train, test = labelled("<=50K", ">50K"), labelled(*tested, name="test.csv")

    with pytest.raises(fedsift.InputError) as caught:
        fedsift.build(train, test=test, out=tmp_path / "scene", clients=1)

    assert f"'{tested[0]}', '>50K.', and the training data has '<=50K', '>50K'" in str(caught.value)
    assert "'>50K.' is likely '>50K'" in str(caught.value)


@pytest.mark.parametrize(
    "text",
    [
        "file,cat,dog,y\n1.png,0,1,0\n2.png,1,0,0\n3.png,0,0,1",
        "image;cat;dog;y;note\n1;0,0;1,0;0,0;blurred\n2;1,0;0,0;0,0;\n3;0,0;0,0;1,0;",
        "file,cat,dog,y\n1.png,,x,\n2.png,x,,\n3.png,,,x",
        "file,label_cat,label_dog,label_y\n1,False,True,False\n2,True,False,False\n3,False,False,True",
    ],
)
def test_a_column_for_each_class_is_one_hot(text, imported, tmp_path):
    root = write_images(tmp_path / "i", ["1.png", "2.png", "3.png"])

    shard = imported(root, labels=write(tmp_path / "t.csv", text))

    assert label_names(shard) == ["dog", "cat", "y"]


@pytest.mark.parametrize(
    "text",
    ["file,dx,male,female\n1,cat,1,0\n2,dog,0,1", "file,category_id,note\n1,3,dark\n2,4,dark"],
)
def test_a_label_is_not_guessed_beside_a_column_that_may_be_it(text, refused, tmp_path):
    root = write_images(tmp_path / "i", ["1.png", "2.png"])

    assert "Which column" in refused(root, labels=write(tmp_path / "t.csv", text))


def test_one_hot_columns_beside_features_are_named_by_a_flag(imported, refused, tmp_path):
    rows = "1,1,0\n0,0,1\n" * 4
    path = write(tmp_path / "t.csv", f"smoker,cat,dog\n{rows}1,0,0\n")

    shard = imported(path, label_column="cat,dog", skip_bad=True)

    assert "Which column" in refused(path)
    assert "row 10: no label" in refused(path, label_column="cat,dog")
    assert (label_names(shard), shard.inputs.shape) == (["cat", "dog"] * 4, (8, 1))


def test_a_stray_cell_among_marks_is_a_fault_of_its_row(refused, tmp_path):
    path = write(tmp_path / "t.csv", "text,u,v\n" + "a,1,0\nb,0,1\n" * 5 + "c,maybe,1")

    assert "row 12: 'maybe' is neither 0 nor 1" in refused(path, text_column="text")


def test_marks_that_are_not_one_hot_name_both_readings(refused, tmp_path):
    path = write(tmp_path / "t.csv", "text,u,v\nhello,1,1\nbye,0,0\nwell,1,0")

    message = refused(path, text_column="text")

    assert "several labels" in message
    assert "annotator_1" in message


@pytest.mark.parametrize(
    ("names", "flags"),
    [
        ("annotator_1,annotator_2,annotator_3", {}),
        ("Rater A,Rater B,Rater C", {}),
        ("label1,label2,label3", {}),
        ("first,second,third", {"label_column": "first,second,third"}),
    ],
)
def test_annotators_vote(names, flags, imported, refused, tmp_path):
    path = write(tmp_path / "t.csv", f"a,{names}\n1,dog,cat,Cat\n2,,n/a,dog\n3,cat,dog,\n4,,,")

    message = refused(path, **flags)
    shard = imported(path, skip_bad=True, **flags)

    assert "row 4: the annotators are tied between 'cat', 'dog'" in message
    assert "row 5: no label" in message
    assert (label_names(shard), shard.inputs.tolist()) == (["cat", "dog"], [[1], [2]])


def test_votes_of_0_and_1_are_not_taken_for_one_hot(imported, tmp_path):
    path = write(tmp_path / "t.csv", "a,rater1,rater2,rater3\n1,1,0,0\n2,0,1,0")

    assert label_names(imported(path)) == ["0", "0"]


@pytest.mark.parametrize(
    ("text", "label"),
    [("5.1,1,3.5\n4.9,0,3.0\n4.7,1,3.2", "1"), ("red,yes,3\nblue,no,3\nred,yes,4", "yes")],
)
def test_a_missing_header_loses_no_row(text, label, imported, refused, tmp_path):
    path = write(tmp_path / "t.csv", text)

    assert "header is missing" in refused(path, label_column=label)
    assert "3 columns, and --column-names gives 2" in refused(path, column_names="a,label")
    shard = imported(path, column_names="a,label,b")
    assert label_names(shard) == [line.split(",")[1] for line in text.splitlines()]


def test_a_header_may_hold_a_class_or_numbers(imported, refused, tmp_path):
    named = write(tmp_path / "t.csv", "amount,fraud\n1,fraud\n2,fine")
    years = write(tmp_path / "u.csv", "2019,2020\n1,5\n2,6")

    assert label_names(imported(named, label_column="fraud")) == ["fraud", "fine"]
    assert label_names(imported(years, label_column="2020", column_names="2019,2020")) == ["5", "6"]
    assert "header is missing" in refused(write(tmp_path / "v.csv", "3,y\n4,n\n5,y"))


def test_a_label_sheet_without_a_header_loses_no_row(imported, refused, tmp_path):
    root = write_images(tmp_path / "i", ["a.png", "b.png"])
    labels = write(tmp_path / "t.csv", "a.png,1\nb.png,0")

    assert "header is missing" in refused(root, labels=labels, label_column="1")
    assert label_names(imported(root, labels=labels)) == ["1", "0"]


def test_a_flip_map_names_classes_that_are_numbers(labelled, tmp_path):
    def given(pair):
        noise = f"map={write(tmp_path / 'map.csv', pair)},1"
        path, test = labelled("1", "2", "3"), labelled("1", name="test.csv")
        out = fedsift.build(path, test=test, out=tmp_path / "s", clients=1, noise=noise, force=True)
        client = open_scene(out).clients[0]
        return [label_names(client)[row] for row in np.argsort(client.ids)]

    assert given("1.0,2.0") == ["2", "2", "3"]
    with pytest.raises(fedsift.InputError, match="write their names"):
        given("0,1")
