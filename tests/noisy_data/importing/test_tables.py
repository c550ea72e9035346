import zipfile
from dataclasses import replace

import numpy as np
import openpyxl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from noisy_data.importing.tabular import formats, xlsx
from noisy_data.importing.tabular.numbers import Readings, readings
from noisy_data.vocabulary import distinct_names
from tests.noisy_data.importing.sources import PATIENTS, label_names, write, write_xlsx

NAN = np.nan
SEMICOLONS = PATIENTS.replace(",", ";").replace(".", ",")
SAVED = {
    "bom": (PATIENTS, "utf-8-sig"),
    "crlf": (PATIENTS.replace("\n", "\r\n"), "utf-8"),
    "cr": (PATIENTS.replace("\n", "\r"), "utf-8"),
    "utf-16 with tabs": (PATIENTS.replace(",", "\t"), "utf-16"),
    "utf-16 without a mark": (PATIENTS, "utf-16-be"),
    "windows-1252": (PATIENTS, "cp1252"),
    "decimal commas": (SEMICOLONS, "cp1252"),
    "grouped digits": (SEMICOLONS.replace("1234", "1.234"), "utf-8"),
    "declared separator": (f"sep=;\n{SEMICOLONS}", "utf-8"),
    "title": (f"Patients, ward 3\nExported;2024-01-02;;;\n\n{SEMICOLONS}", "utf-8"),
    "empty rows": (PATIENTS.replace("\n", "\n\n,,,,\n"), "utf-8"),
    "empty columns": ("".join(f",{line},,\n" for line in PATIENTS.splitlines()), "utf-8"),
    "spaces": (PATIENTS.replace(",", " ,\u00a0 ").replace("\n", " \n"), "utf-8"),
    "quotes": (PATIENTS.replace("Oslo", ' "Oslo" '), "utf-8"),
    "case": (PATIENTS.replace(",,cat", ",,Cat"), "utf-8"),
    "3.0": (PATIENTS.replace("Oslo,3", "Oslo,3.0"), "utf-8"),
    "NA for a number": (PATIENTS.replace("009,,", "009,NA,"), "utf-8"),
    "full-width digits": (PATIENTS.replace("70.5", "\uff17\uff10\uff0e\uff15"), "utf-8"),
    "nul padding": (PATIENTS.replace("Oslo", "Oslo\0\0"), "utf-8"),
    "joined files": (PATIENTS.replace("010,", "id,age,weight,city,label\n010,"), "utf-8"),
}


@pytest.fixture
def clean(imported, tmp_path):
    return imported(write(tmp_path / "clean.csv", PATIENTS))


def test_a_table_keeps_its_ids_and_values(clean):
    task = clean.manifest.task

    assert (task.dataset, task.classes) == ("table", ("3", "cat", "NA", "None"))
    assert clean.names == ["007", "008", "009", "010", "011", "012"]
    assert label_names(clean) == ["cat", "NA", "3", "cat", "None", "3"]
    assert [(c.name, c.count, c.categories) for c in task.columns] == [
        ("age", 5, ()),
        ("weight", 6, ()),
        ("city", 5, ("None", "Oslo", "Zürich")),
    ]
    np.testing.assert_array_equal(
        clean.inputs[:4], [[31, 70.5, 2], [45, 1234.25, 1], [NAN, 81.125, 1], [52, 64, NAN]]
    )


@pytest.mark.parametrize("form", SAVED)
def test_a_table_as_people_save_it_gives_the_same_shard(form, clean, imported, tmp_path):
    assert imported(write(tmp_path / "saved.csv", *SAVED[form])).manifest == clean.manifest


def test_a_workbook_gives_the_same_shard(clean, imported, tmp_path):
    header, *rows = (line.split(",") for line in PATIENTS.splitlines())
    typed = [[int(a), int(b) if b else None, float(c), d, e] for a, b, c, d, e in rows]
    path = write_xlsx(tmp_path / "t.xlsx", [["Patients"], [], header, *typed], Notes=[["Hello"]])
    book = openpyxl.load_workbook(path)
    for cell in book.active["A"][3:]:
        cell.number_format = "000"
    book.save(path)

    assert imported(path).manifest == clean.manifest
    assert imported(path, decimal=",").manifest == clean.manifest


def test_several_likely_sheets_need_a_choice(imported, refused, tmp_path):
    path = write_xlsx(tmp_path / "t.xlsx", [["a", "label"], [1, "x"]], B=[["a", "label"], [2, "y"]])

    assert "--sheet" in refused(path)
    assert "'Sheet', 'B'" in refused(path, sheet="C")
    assert label_names(imported(path, sheet="b")) == ["y"]


def test_formulas_without_results_and_errors_are_named(refused, tmp_path):
    rows = [["a", "label"], [1, "x"], ["=1+1", "x"], ["#DIV/0!", "x"], [4, "#N/A"], ["#N/A", "x"]]

    message = refused(write_xlsx(tmp_path / "t.xlsx", rows))

    assert "3 of 5" in message
    assert "row 3: 'a' holds a formula without a saved result" in message
    assert "row 4: 'a' holds the spreadsheet error #DIV/0!" in message
    assert "row 5: the label is the spreadsheet error #N/A" in message


@pytest.mark.parametrize(
    ("text", "flags", "value"),
    [
        ("a,label\n1.234,x", {}, 1.234),
        ("a;label\n1,234;x\n0,5;x", {}, 1.234),
        ("a;b;label\n1.234;0,5;x", {}, 1234),
        ('a,b,label\n"1,234",0.5,x', {}, 1234),
        ("a;label\n1,234;x", {"decimal": ","}, 1.234),
        ("a;label\n1,234;x", {"decimal": "."}, 1234),
        ("a,label\n45%,x", {}, 0.45),
        ("a;label\n\u22121 200,50 €;x", {}, -1200.5),
    ],
)
def test_numbers(text, flags, value, imported, tmp_path):
    assert imported(write(tmp_path / "t.csv", text), **flags).inputs[0, 0] == value


@given(st.floats(allow_nan=False))
def test_any_float_is_read_back(value):
    assert readings(repr(value))[0] == value == readings(repr(value).replace(".", ","))[1]


NUMBER_LIKE = st.from_regex(
    r"[-+]?[0-9]{0,4}([., ][0-9]{1,4}){0,2}([eE]-?[0-9])?%?", fullmatch=True
)


@given(st.lists(NUMBER_LIKE | st.sampled_from(["NA", "1.234e1", "old"]), min_size=1, max_size=5))
def test_a_block_of_cells_is_read_as_each_cell_is(cells):
    found = Readings.of(pa.array(cells, pa.large_string()))

    expected = np.array([readings(cell) for cell in cells], object).T
    np.testing.assert_array_equal(found.fits, np.not_equal(expected, None))
    np.testing.assert_array_equal(found.values[found.fits], expected[found.fits].astype(float))


@given(st.permutations(["Cat", "cat", "DOG", "DOG", "dog", "10", "2.0", " 2"]))
def test_classes_do_not_depend_on_the_rows_order(cells):
    assert distinct_names(cells) == ("2", "10", "cat", "DOG")


def test_the_order_of_classes_is_that_of_stored_shards():
    assert distinct_names(["007", "a1", "10", "a-1", "9"]) == ("9", "10", "007", "a-1", "a1")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a;label\n1,234;x", "row 2: '1,234' under 'a' may be 1234 or 1.234. Pass --decimal"),
        ("a;label\n1.234;x", "--decimal"),
        ("a,b\n1,x", "--label-column"),
        ("x,y,kind\n1,2,a", "--label-column"),
        ("1,2,x\n3,4,y", "a row of names"),
        ("a,class,target\n1,x,y", "--label-column"),
        ("a,A,label\n1,2,x", "2 columns 'a'"),
        ("a,,label\n1,2,x", "Column 2"),
        ("file,label\na.png,x", "--labels"),
        ('a,label\n1,"x\n2,y\n3,y', "row 2"),
        ("a,label\n1,5,x\n2,x\n3,x", "row 2: 3 cells under 2 columns"),
        ("a,label\n1,x\n2,x\n<5,x", "row 4: '<5' under 'a' is not a number"),
        ("a,label\n1,x\n1e999,x", "too large"),
        ("a,label\n" + "".join(f"1,{n}.5\n" for n in range(30)), "ids or measurements"),
        ("a,notes,label\n" + "".join(f"1,seen {n}x,x\n" for n in range(9)), "free text"),
        ("a,label\n", "no rows"),
        ("", "empty"),
        ("\x01\x02\0\0\x03", "not text"),
        ("PK\x03\x04 cut off", "xlsx"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_named(text, expected, refused, tmp_path):
    assert expected in refused(write(tmp_path / "t.csv", text))


@pytest.mark.parametrize(
    "name", ["id", "ID", "PatientID", "patient_id", "patientid", "MRN", "", "Unnamed: 0", "sample"]
)
def test_an_id_is_no_feature(name, imported, tmp_path):
    text = f"{name},body mass index,paid,label\n11,20,1,x\n12,21,0,y\n"

    shard = imported(write(tmp_path / "t.csv", text))

    assert [column.name for column in shard.manifest.task.columns] == ["body mass index", "paid"]
    assert shard.names == ["11", "12"]


def test_a_count_of_rows_is_no_feature(imported, tmp_path):
    text = "lfd,a,label\n" + "".join(f"{n},5,x\n" for n in range(1, 21))

    assert imported(write(tmp_path / "t.csv", text)).inputs.shape == (20, 1)


def test_a_cell_that_reads_like_a_heading_is_data(imported, tmp_path):
    shard = imported(write(tmp_path / "t.csv", "age,state,outcome\n1,OR,x\n2,ID,y\n3,OR,x"))

    assert shard.names == ["1", "2", "3"]


def test_flags_name_columns(imported, refused, tmp_path):
    path = write(tmp_path / "t.csv", "code,zip,a,b,c,Dx\nk,02,1,2,3,ř\n", "cp1250")
    flags = {"label_column": "dx", "id_column": "code", "encoding": "cp1250"}
    flags["classes"] = write(tmp_path / "classes.txt", "ř", "utf-8")

    shard = imported(path, ignore=["a,b"], categorical="zip", **flags)

    assert [(c.name, c.categories) for c in shard.manifest.task.columns] == [
        ("zip", ("02",)),
        ("c", ()),
    ]
    assert (shard.names, label_names(shard)) == (["k"], ["ř"])
    assert "no column 'd' for --ignore" in refused(path, ignore=["d"], **flags)
    assert "--image-size cannot apply" in refused(path, image_size=32, **flags)
    assert "--encoding" in refused(path, encoding="zip")


def test_doubtful_input_is_kept_with_a_warning(imported, tmp_path, caplog):
    shard = imported(write(tmp_path / "t.csv", "label,a,b\ndog,1,2\ndog.,3\n"))

    assert label_names(shard) == ["dog", "dog."]
    assert "'dog', 'dog.' look alike" in caplog.text
    assert "from row 3 on, have fewer cells" in caplog.text


def test_all_bad_rows_are_listed_and_only_skipped_on_request(clean, imported, refused, tmp_path):
    text = f"Title\n\n{PATIENTS}013,1,1,Bern,\n014,old,1,Bern,cat\n015,1,1,Bern,x\n015,1,1,Bern,y\n"
    path = write(tmp_path / "t.csv", text)

    message = refused(path)

    assert "row 10: no label" in message
    assert "row 11: 'old' under 'age' is not a number" in message
    assert "row 12: '015' has two labels: 'x' here, and 'y' in row 13" in message
    assert "row 13: '015' has two labels" in message
    assert imported(path, skip_bad=True).manifest == clean.manifest


@pytest.mark.parametrize("limit", ["bytes", "rows", "cells"])
def test_a_table_past_a_limit_is_refused(limit, refused, tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "STREAMED", replace(formats.STREAMED, **{limit: 4}))

    assert "over the limit" in refused(write(tmp_path / "t.csv", PATIENTS))


def test_too_many_columns_are_refused(refused, tmp_path):
    assert "20,000 columns" in refused(write(tmp_path / "t.csv", "a," * 20_000 + "label\n1"))


def test_a_workbook_that_unpacks_to_too_much_is_refused(refused, tmp_path, monkeypatch):
    monkeypatch.setattr(xlsx, "MAX_UNPACKED_BYTES", 2**20)
    path = write_xlsx(tmp_path / "t.xlsx", [["a", "label"], [1, "x"]])
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("padding", bytes(2**21))

    assert "unpacks to 2 MiB" in refused(path)
