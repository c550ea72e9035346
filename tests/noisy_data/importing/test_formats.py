import json
import tracemalloc
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlwt

import fedsift
from noisy_data import csv_in
from noisy_data.importing import labelled, listing, scratch
from noisy_data.importing.options import ReadOptions
from noisy_data.importing.tabular import parquet, rows, values
from noisy_data.schema import task
from noisy_data.storage import shard as stored
from noisy_data.storage.scene import open_scene
from tests.noisy_data.importing.sources import PATIENTS, label_names, write, write_images

HEADER, *LINES = (line.split(",") for line in PATIENTS.splitlines())
TYPED = [[a, int(b) if b else None, float(c), d or None, e] for a, b, c, d, e in LINES]
OPEN_DOCUMENT = "urn:oasis:names:tc:opendocument:xmlns"


def write_parquet(path, table):
    pq.write_table(pa.table(dict(zip(table[0], zip(*table[1:], strict=True), strict=True))), path)
    return path


def write_xls(path, table):
    book = xlwt.Workbook()
    page = book.add_sheet("Patients")
    for row, cells in enumerate([["Title"], [], *table]):
        for column, cell in enumerate(cells):
            page.write(row, column, cell)
    book.save(path)
    return path


def write_ods(path, table, repeats=1):
    def cell(value):
        if value is None:
            return "<table:table-cell/>"
        kind = "string" if isinstance(value, str) else f'float" office:value="{value}'
        text = f"<text:p>{value}</text:p>"
        return f'<table:table-cell office:value-type="{kind}">{text}</table:table-cell>'

    start = f'<table:table-row table:number-rows-repeated="{repeats}">'
    body = "".join(f"{start}{''.join(map(cell, row))}</table:table-row>" for row in table)
    # Spreadsheets pad a sheet to its full size.
    body += '<table:table-row table:number-rows-repeated="1048000">'
    body += '<table:table-cell table:number-columns-repeated="1024"/></table:table-row>'
    spaces = " ".join(f'xmlns:{n}="{OPEN_DOCUMENT}:{n}:1.0"' for n in ("office", "table", "text"))
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {spaces}><office:body><office:spreadsheet>"
            f'<table:table table:name="Patients">{body}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )
    return path


def write_json(path, table):
    return write(path, json.dumps([dict(zip(table[0], row, strict=True)) for row in table[1:]]))


WRITERS = {"parquet": write_parquet, "xls": write_xls, "ods": write_ods, "json": write_json}


@pytest.mark.parametrize("suffix", WRITERS)
def test_every_format_gives_the_same_shard_or_says_that_it_is_damaged(
    suffix, imported, refused, tmp_path
):
    clean = imported(write(tmp_path / "t.csv", PATIENTS))
    path = WRITERS[suffix](tmp_path / f"t.{suffix}", [HEADER, *TYPED])

    assert imported(path).manifest == clean.manifest
    assert imported(path, decimal=",").manifest == clean.manifest
    path.write_bytes(path.read_bytes()[:300])
    assert f"Cannot read {path} as" in refused(path)


def test_a_folder_of_parquet_parts_is_one_table(imported, tmp_path):
    folder = write(tmp_path / "t.parquet" / "_SUCCESS", "").parent
    write_parquet(folder / "part-2.parquet", [HEADER, *TYPED[:3]])
    write_parquet(folder / "part-10.parquet", [HEADER, *TYPED[3:]])

    assert imported(folder).manifest == imported(write(tmp_path / "t.csv", PATIENTS)).manifest


def test_a_few_bytes_that_stand_for_a_vast_sheet_are_refused(refused, tmp_path):
    assert "over the limit" in refused(write_ods(tmp_path / "t.ods", [HEADER], repeats=10**9))


def test_a_web_page_called_xls_is_named(refused, tmp_path):
    assert "web page" in refused(write(tmp_path / "t.xls", "<html><table><tr><td>a,label"))


def test_parquet_types(imported, refused, tmp_path):
    columns = {
        "a": pa.array([np.nan, 0.5], pa.float32()),
        "smoker": [True, None],
        "city": pa.array(["Oslo ", "Bern"]).dictionary_encode(),
        "vector": [[1], [2]],
        "label": [1.0, 0.0],
        "__index_level_0__": [7, 9],
    }
    pq.write_table(pa.table(columns), path := tmp_path / "t.parquet")

    shard = imported(path, ignore="vector")

    assert "the column 'vector'" in refused(path)
    assert (shard.names, label_names(shard)) == (["7", "9"], ["1", "0"])
    assert [own.categories for own in shard.manifest.task.columns] == [
        (),
        ("TRUE",),
        ("Bern", "Oslo"),
    ]
    np.testing.assert_array_equal(shard.inputs, [[np.nan, 0, 1], [0.5, np.nan, 0]])


@pytest.fixture
def small_blocks(monkeypatch):
    def shrink(size):
        for module, names in {
            csv_in: ["PIECE"],
            scratch: ["IN_MEMORY_BYTES"],
            rows: ["BLOCK_BYTES", "BLOCK_ROWS", "BATCH_CELLS"],
            parquet: ["BLOCK_ROWS", "BUFFER_BYTES"],
            values: ["IN_MEMORY_CELLS"],
            task: ["SAVED_CELLS"],
            stored: ["NAMES_AT_ONCE"],
        }.items():
            for name in names:
                monkeypatch.setattr(module, name, size)

    return shrink


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_streamed_table_gives_the_same_shard_and_scene(suffix, small_blocks, imported, tmp_path):
    table = [["id", "a", "b", "city", "label"]]
    table += [[f"r{n}", f"1.{n:03}", n % 7, "uvw"[n % 3], "xy"[n % 2]] for n in range(120)]
    table[70][1], table[90][4], table[100][1] = "old", "", "0,5"
    path = tmp_path / f"t.{suffix}"
    if suffix == "csv":
        write(path, "\n".join(";".join(map(str, row)) for row in table))
    else:
        write_parquet(path, table)

    def results(out):
        flags = {"holdout": 0.2, "skip_bad": True}
        scene = open_scene(fedsift.build(path, out=tmp_path / out, clients=2, **flags))
        return imported(path, **flags), scene.manifest

    whole, scene = results("whole")
    small_blocks(50)
    streamed, streamed_scene = results("streamed")

    assert (streamed.manifest, streamed_scene) == (whole.manifest, scene)
    assert streamed.names_of([5, 0]) == [whole.names[5], whole.names[0]]
    first = streamed.ids < 60
    assert streamed.inputs[first, 0].tolist() == (1000 + streamed.ids[first]).tolist()


def test_a_tables_values_are_never_all_in_memory(small_blocks, imported, tmp_path):
    header, row = "".join(f"c{n}," for n in range(40)), "1," * 40
    imported(write(tmp_path / "first.csv", PATIENTS))  # loads the modules
    path = write(tmp_path / "t.csv", f"{header}label\n" + f"{row}x\n" * 10_000)
    small_blocks(2**15)
    tracemalloc.start()
    try:
        part = labelled.read_labelled(path, ReadOptions(), tmp_path).part
        task.save_array(tmp_path / "inputs.npy", part.inputs)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    assert np.load(tmp_path / "inputs.npy").sum() == 400_000
    assert peak < 400_000 * 8 / 2


def test_faults_past_those_that_are_named_are_counted(refused, imported, tmp_path, monkeypatch):
    monkeypatch.setattr(listing, "MOST_NAMED", 2)
    path = write(tmp_path / "t.csv", "a,label\n1,x\n" + "1,\n" * 5)

    assert "row 4: no label\n  - and 3 more" in refused(path)
    assert imported(path, skip_bad=True).manifest.size == 1


# Label Studio

TRUTH = {4: "cat", 2: "dog", 6: "cat", 1: "dog", 3: "cat", 5: "dog"}
FILES = [f"{n}.png" for n in range(1, 7)]


def task_of(number, data, *choices):
    def annotation(who, chosen):
        value = {"choices": chosen if isinstance(chosen, list) else [chosen]}
        result = [{"from_name": "animal", "to_name": "x", "type": "choices", "value": value}]
        return {"id": who, "completed_by": who, "result": result, "was_cancelled": chosen == "skip"}

    guess = annotation(9, "fox")
    done = [annotation(who, chosen) for who, chosen in enumerate(choices)]
    return {"id": number, "data": data, "annotations": done, "predictions": [guess]}


@pytest.mark.parametrize(
    "address",
    [
        "/data/upload/3/9f2c11ab-{}.png",
        "/data/local-files/?d=ward%207/scans/{}.png",
        "https://store.example/bucket/{}.png?signature=a/b",
    ],
)
@pytest.mark.parametrize("form", ["plain", "csv", "json"])
def test_an_export_is_matched_by_its_paths(form, address, imported, tmp_path):
    entries = [(id_, address.format(n), label) for id_, (n, label) in enumerate(TRUTH.items(), 1)]
    if form == "json":
        tasks = [task_of(id_, {"image": image}, label) for id_, image, label in entries]
        labels = write(tmp_path / "t.json", json.dumps(tasks))
    else:
        header, row = "id,image,label", "{0},{1},{2}"
        if form == "csv":
            header = "annotation_id,annotator,choice,created_at,id,image,lead_time"
            row = "{0},1,{2},2024-01-02T03:04:05Z,{0},{1},1.5"
        labels = write(tmp_path / "t.csv", "\n".join([header, *(row.format(*e) for e in entries)]))

    shard = imported(write_images(tmp_path / "scans", FILES), labels=labels)

    expected = {f"{n}.png": label for n, label in TRUTH.items()}
    assert dict(zip(shard.names, label_names(shard), strict=True)) == expected


def test_a_count_never_stands_in_for_file_names_that_do_not_fit(imported, refused, tmp_path):
    root = write_images(tmp_path / "scans", FILES[:2])
    labels = write(tmp_path / "t.csv", "id,image,label\n1,up_2.png,cat\n2,up_1.png,dog")

    message = refused(root, labels=labels)

    assert "'image' looks like file names" in message
    assert "numbers under 'id'" in message
    assert imported(root, labels=labels, id_column="id").names == FILES[:2]


def test_a_missing_file_does_not_hand_the_choice_to_a_count(refused, tmp_path):
    rows = (f"{id_},{n},cat" for id_, n in enumerate([4, 2, 6, 1, 3, 9], start=1))
    labels = write(tmp_path / "t.csv", "\n".join(["id,scan,label", *rows]))

    assert "'id', 'scan' all name" in refused(write_images(tmp_path / "i", FILES), labels=labels)


def test_an_uploaded_files_name_is_found_with_its_spaces(imported, tmp_path):
    root = write_images(tmp_path / "scans", ["a/my scan (2).png"])
    labels = write(tmp_path / "t.csv", "image,label\n/data/upload/3/9f2c11ab-my_scan_2.png,cat")

    assert imported(root, labels=labels).names == ["a/my scan (2).png"]


def test_a_tasks_annotations_vote(imported, refused, tmp_path):
    votes = [("dog", "cat", "cat"), ("skip", "dog"), ("cat", "dog", "dog"), ("cat", "dog"), ()]
    tasks = [task_of(n, {"text": f"text {n}"}, *own) for n, own in enumerate(votes, start=1)]
    tasks[2]["annotations"][0]["ground_truth"] = True
    path = write(tmp_path / "t.json", json.dumps(tasks))

    message = refused(path, text_column="text")
    shard = imported(path, text_column="text", skip_bad=True)

    assert "row 4: the annotators are tied between 'cat', 'dog'" in message
    assert "row 5: no label" in message
    assert (shard.names, label_names(shard)) == (["1", "2", "3"], ["cat", "dog", "cat"])
    assert shard.inputs.tolist() == ["text 1", "text 2", "text 3"]
    write(path, json.dumps([task_of(1, {"text": "both"}, ["cat", "dog"])]))
    assert "several labels" in refused(path, text_column="text")


def test_a_labelling_tools_own_columns_are_no_features(imported, tmp_path):
    text = "age,annotation_id,annotator,choice,id,lead_time\n40,1,1,a,7,2.5\n40,2,2,a,7,9.5"

    shard = imported(write(tmp_path / "t.csv", text))

    assert (shard.names, shard.inputs.tolist()) == (["7"], [[40]])
