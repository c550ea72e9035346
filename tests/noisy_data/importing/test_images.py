import os
import struct
import tracemalloc
import zlib

import numpy as np
import pytest
from PIL import Image

import fedsift
from fedsift_base.events import subscribed
from noisy_data.schema.input_types import images as image_input
from tests.noisy_data.importing.sources import label_names, save, write, write_images, write_xlsx
from tests.noisy_data.makers import pixels, snapshot

FILES = ["cat/1.png", "cat/2.png", "cat/10.png", "NA/1.png", "None/1.png"]
SCANS = ["a/007.png", "a/008.JPG", "b/1.2.3.png"]
GREY = pixels(6, 8)


def turned(path):
    exif = Image.Exif()
    exif[0x0112] = 6
    save(path, np.rot90(GREY), exif=exif)


def with_palette(path):
    image = Image.frombytes("P", (8, 6), (255 - GREY).tobytes())
    image.putpalette([255 - level for level in range(256) for _ in "rgb"])
    save(path, image)


FORMS = {
    "rgb.png": lambda path: save(path, np.dstack([GREY] * 3)),
    "rgba.png": lambda path: save(path, np.dstack([GREY] * 3 + [np.full_like(GREY, 255)])),
    "ink.png": lambda path: save(path, np.dstack([0 * GREY, 255 - GREY])),
    "palette.png": with_palette,
    "palette.gif": with_palette,
    "sixteen.png": lambda path: save(path, GREY.astype(np.uint16) * 257),
    "sixteen.TIF": lambda path: save(path, (GREY.astype(np.uint16) * 257).astype(">u2")),
    "float.tiff": lambda path: save(path, GREY.astype(np.float32) / 255),
    "cmyk.tiff": lambda path: save(path, Image.fromarray(GREY).convert("CMYK")),
    "turned.png": turned,
    "turned.tiff": turned,
    "plain.bmp": lambda path: save(path, GREY),
    "lossless.webp": lambda path: save(path, GREY, lossless=True),
    "misnamed.JPG": lambda path: save(path, GREY, format="PNG"),
}


def test_a_subfolder_is_a_class(imported, tmp_path):
    shard = imported(write_images(tmp_path / "ward 7", FILES))
    task, expected = shard.manifest.task, np.stack([pixels(6, 8, 3, seed=n) for n in range(5)])

    assert (task.dataset, task.shape, task.classes) == ("images", (6, 8, 3), ("cat", "NA", "None"))
    assert (shard.names, shard.labels.tolist()) == (FILES, [0, 0, 0, 1, 2])
    np.testing.assert_array_equal(shard.inputs, expected)
    np.testing.assert_allclose(task.mean, expected.mean((0, 1, 2)) / 255, atol=1e-4)
    np.testing.assert_allclose(task.std, expected.std((0, 1, 2)) / 255, atol=1e-4)


def test_litter_and_a_wrapping_folder_change_nothing(imported, tmp_path):
    root = write_images(tmp_path / "unzipped" / "photos", FILES)
    clean = imported(root)
    for litter in (".DS_Store", "cat/._1.png", "cat/Thumbs.db", "cat/notes.txt", ".git/a.png"):
        write(root / litter, "litter")
    write(root.parent / "__MACOSX" / "photos" / "cat" / "1.png", "litter")
    (root / "cat" / "loop").symlink_to(root.parent)
    os.mkfifo(root / "cat" / "pipe.png")
    before = snapshot(root.parent)

    assert imported(root).manifest == imported(root.parent).manifest == clean.manifest
    assert snapshot(root.parent) == before


@pytest.mark.parametrize("name", FORMS)
def test_every_kind_of_image_gives_the_same_pixels(name, imported, tmp_path):
    FORMS[name](tmp_path / "images" / "cat" / name)

    np.testing.assert_array_equal(imported(tmp_path / "images").inputs, GREY[None, ..., None])


def test_a_large_turned_jpeg_is_upright_and_whole(imported, tmp_path):
    photo = np.zeros((300, 900), np.uint8)
    photo[:, :100] = 255
    exif = Image.Exif()
    exif[0x0112] = 6
    save(tmp_path / "images" / "cat" / "a.jpeg", np.rot90(photo), exif=exif)

    image = imported(tmp_path / "images").inputs[0]

    assert (image.shape, image[:, :5].min() > 245, image[:, 10:].max() < 10) == (
        (64, 64, 3),
        True,
        True,
    )


@pytest.mark.parametrize(
    ("sizes", "flags", "shape"),
    [
        ([(28, 28)] * 2, {}, (28, 28, 1)),
        ([(32, 32, 3), (32, 32), (90, 70, 3)], {}, (32, 32, 3)),
        ([(30, 30), (32, 32), (40, 20)], {}, (64, 64, 3)),
        ([(200, 200)] * 2, {}, (64, 64, 3)),
        ([(28, 28)], {"channels": "rgb"}, (28, 28, 3)),
        ([(50, 50, 3)], {"image_size": "20x10", "channels": "grey"}, (10, 20, 1)),
    ],
)
def test_the_stored_shape(sizes, flags, shape, imported, tmp_path):
    for number, size in enumerate(sizes):
        save(tmp_path / "images" / "cat" / f"{number}.png", np.full(size, 90, np.uint8))
    if (32, 32, 3) in sizes:
        save(tmp_path / "images" / "cat" / "0.png", pixels(32, 32, 3))

    shard = imported(tmp_path / "images", **flags)

    assert shard.manifest.task.shape == shard.inputs.shape[1:] == shape
    assert (shard.inputs[-1] == 90).all()
    assert min(shard.manifest.task.std) > 0


def test_few_bits_in_a_wide_format_get_a_warning(imported, tmp_path, caplog):
    save(tmp_path / "images" / "cat" / "a.png", GREY.astype(np.uint16) * 16)

    imported(tmp_path / "images")

    assert "nearly black" in caplog.text


@pytest.mark.parametrize(
    "table",
    [
        "label,site,file\nx,1,a\\007.png\ny,1,.\\a\\008.JPG\nx,2,b\\1.2.3.png",
        "n,image_id,Diagnosis\n1,007,x\n2,008,y\n3,1.2.3,x",
        "bild;befund\n7.0;x\n8;y\n1.2.3;x",
        "file,label\n007.PNG,x\n008.jpeg,y\nB/1.2.3,x",
        "file,label\nscans/a/007.png,x\nC:\\old\\a\\008.JPG,y\n../scans/b/1.2.3.png,x",
        "a/007.png,x\na/008.JPG,y\nb/1.2.3.png,x",
        "007 x\n008 y\n1.2.3 x",
        "Ward,7\nfile,label\n007,x\n008,y\n1.2.3,x\n007,X",
    ],
)
def test_a_table_finds_its_images(table, imported, tmp_path):
    root = write_images(tmp_path / "scans", SCANS)
    plain = write_xlsx(tmp_path / "t.xlsx", [("file", "label"), *zip(SCANS, "xyx", strict=True)])

    shard = imported(root, labels=write(tmp_path / "labels.txt", table))

    assert (shard.names, label_names(shard)) == (SCANS, ["x", "y", "x"])
    assert shard.manifest == imported(root, labels=plain).manifest


def huge_png(path, side):
    content = bytearray(save(path, GREY).read_bytes())
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    path.write_bytes(content)


def test_all_faults_are_listed_with_their_rows(imported, refused, tmp_path, caplog):
    files = ["good.png", "blank.png", "twice.png", "a/same.png", "b/same.png", "unlisted.png"]
    root = write_images(tmp_path / "scans", files)
    write_images(tmp_path, ["outside.png"])
    write(root / "text.png", "no image")
    (root / "cut.png").write_bytes((root / "good.png").read_bytes()[:100])
    os.truncate(write(root / "heavy.png", ""), 2**31)
    huge_png(root / "large.png", 10_000)
    huge_png(root / "vast.png", 100_000)
    save(root / "stack.tif", GREY, save_all=True, append_images=[Image.fromarray(GREY)])
    save(root / "signed.tif", GREY.astype(np.int32) - 1000)
    faults = {
        "gone.png,x": "'gone.png' is missing",
        "../outside.png,x": "'../outside.png' is missing",
        "test/good.png,x": "'test/good.png' is missing",
        ",x": "no file name",
        "blank.png,": "no label",
        "twice.png,x": "'twice.png' has two labels: 'x' here, and 'y' in row 9",
        "twice,y": "'twice.png' has two labels",
        "same.png,x": "'same.png' may be 'a/same.png', 'b/same.png'",
        "text.png,x": "'text.png' is not a JPEG",
        "cut.png,x": "'cut.png' is corrupt",
        "heavy.png,x": "'heavy.png' is over the limit of 1,024 MiB",
        "large.png,x": "'large.png' is over the limit of 80 megapixels",
        "vast.png,x": "'vast.png' is over the limit of 80 megapixels",
        "stack.tif,x": "'stack.tif' has several pages",
        "signed.tif,x": "'signed.tif' has pixels from -",
    }
    table = write(tmp_path / "t.csv", "\n".join(["file,label", "good.png,z", *faults]))

    message = refused(root, labels=table)
    shard = imported(root, labels=table, skip_bad=True)

    for row, fault in enumerate(faults.values(), start=3):
        assert f"row {row}: {fault}" in message
        assert f"Skipped row {row}: {fault}" in caplog.text
    assert (shard.names, shard.manifest.task.classes) == (["good.png"], ("z",))
    assert "'unlisted.png'" in caplog.text


def test_bad_files_in_class_folders_are_named(refused, tmp_path):
    root = write_images(tmp_path / "scans", [*FILES, "loose.png"])
    write(root / "cat" / "scan.dcm", "DICM")
    (root / "cat" / "link.png").symlink_to(root / "gone.png")

    message = refused(root)

    assert "3 of 8" in message
    assert "'loose.png': no label" in message
    assert "'cat/scan.dcm': the file is not a JPEG" in message
    assert "'cat/link.png': the file cannot be read" in message


@pytest.mark.parametrize(
    ("files", "flags", "expected"),
    [
        (["1.png"], {}, "--labels"),
        (["train/cat/1.png", "test/cat/1.png"], {}, "do not look like classes"),
        (FILES, {"image_size": 0}, "--image-size"),
        (FILES, {"channels": "cmyk"}, "--channels"),
        (FILES, {"label_column": "x"}, "--label-column cannot apply"),
        ([], {}, "No such file"),
    ],
)
def test_a_wrong_layout_or_flag_is_named(files, flags, expected, refused, tmp_path):
    assert expected in refused(write_images(tmp_path / "scans", files), **flags)


def test_two_columns_that_name_different_images_need_a_choice(imported, refused, tmp_path):
    root = write_images(tmp_path / "scans", ["1.png", "m1.png"])
    table = write(tmp_path / "t.csv", "scan,mask,label\n1.png,m1.png,x")

    assert "--id-column" in refused(root, labels=table)
    assert imported(root, labels=table, id_column="scan").names == ["1.png"]


def test_a_name_that_is_not_unicode_is_kept_readable(imported, tmp_path):
    shard = imported(write_images(tmp_path / "scans", [os.fsdecode(b"caf\xe9/1.png")]))

    assert shard.manifest.task.classes == ("caf\\xe9",)


def test_progress_and_each_fault_come_as_values(tmp_path):
    root, events = write_images(tmp_path / "scans", FILES), []
    write(root / "cat" / "3.png", "no image")
    write(root / "cat" / "4.png", "no image")

    with subscribed(events.append), pytest.raises(fedsift.InputError) as caught:
        fedsift.import_data(root, out=tmp_path / "shard")

    assert (events[-1].done, events[-1].total) == (7, 7)
    places = [problem.partition(": ")[0] for problem in caught.value.problems]
    assert places == [f"{root}, 'cat/3.png'", f"{root}, 'cat/4.png'"]


def test_pixels_are_never_all_in_memory(imported, tmp_path, monkeypatch):
    monkeypatch.setattr(image_input, "BLOCK_BYTES", 1)
    root = write_images(tmp_path / "scans", [f"cat/{n}.png" for n in range(100)])
    imported(root)  # loads the modules
    tracemalloc.start()
    try:
        shard = imported(root, image_size=200)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    assert peak < shard.inputs.nbytes / 5


@pytest.mark.parametrize(
    "splits",
    [
        ("train", "dev", "test"),
        ("seg_train", "seg_test", "seg_pred"),
        ("Training Set", "Test Set"),
        ("trainset2017", "extra"),
        ("fold1", "fold2"),
        ("batch_1", "batch_2"),
    ],
)
def test_splits_never_become_classes(splits, refused, tmp_path):
    files = [f"{split}/{name}/1.png" for split in splits for name in ("cat", "dog")]

    message = refused(write_images(tmp_path / "scans", files))

    assert f"Pass each by itself: '{tmp_path / 'scans' / splits[0]}' as PATH" in message


@pytest.mark.parametrize("classes", [("train", "truck"), ("invalid", "valid"), ("control", "test")])
def test_a_class_may_be_named_like_a_split(classes, imported, tmp_path):
    root = write_images(tmp_path / "scans", [f"{name}/1.png" for name in classes])

    assert imported(root).manifest.task.classes == classes


def test_a_pacs_exports_patients_never_become_classes(refused, tmp_path):
    root = write_images(tmp_path / "cd", ["DICOM/PAT001/1.png", "DICOM/PAT002/1.png"])
    write(root / "DICOMDIR", "")

    assert "('PAT001', 'PAT002') look like patients" in refused(root)
