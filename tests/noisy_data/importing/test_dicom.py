import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pydicom
import pytest
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate, generate_frames
from pydicom.pixels import apply_color_lut, apply_modality_lut, apply_voi_lut

from noisy_data.importing.images import dicom, dicom_workers
from noisy_data.importing.images.dicom import patient_of, read_dicom
from noisy_data.importing.unlabelled import read_unlabelled
from noisy_data.lazy_images import UnreadableImageError
from tests.conftest import ROOT
from tests.noisy_data.importing.sources import write
from tests.noisy_data.makers import pixels

# Listed from the folder, since pydicom's own look-up downloads what it lacks.
SAMPLES = Path(pydicom.__file__).parent / "data" / "test_files"
SECRET = "Roe^Jane-4711"
REFUSED = {
    "without an image": "UN_sequence empty_charset_LEI nested_priv_SQ no_meta_group_length priv_SQ "
    "reportsi reportsi_with_empty_number_tags rtplan rtplan_truncated rtstruct test-SR "
    "waveform_ecg ExplVR_BigEndNoMeta ExplVR_LitEndNoMeta meta_missing_tsyntax",
    "several pages or frames": "SC_rgb_rle_16bit_2frame SC_rgb_rle_2frame SC_rgb_rle_32bit_2frame "
    "examples_ybr_color rtdose rtdose_expb rtdose_rle",
    "12-bit lossy JPEG": "JPEG-lossy JPGExtended",
    "damaged": "MR_truncated badVR JPEG2000-embedded-sequence-delimiter",
    "is not a JPEG": "no_meta",
}
REASONS = {name: reason for reason, names in REFUSED.items() for name in names.split()}


@pytest.fixture(scope="module", autouse=True)
def _no_worker_is_left():
    yield
    dicom_workers.stop_workers()


def write_dicom(path, stored, colours="MONOCHROME2", bits=12, syntax=None, **elements):
    dataset = Dataset()
    dataset.SOPClassUID, dataset.PatientID = uid.SecondaryCaptureImageStorage, SECRET
    dataset.PatientName = SECRET
    dataset.set_pixel_data(np.asarray(stored), colours, bits)
    if syntax == uid.DeflatedExplicitVRLittleEndian:
        dataset.file_meta.TransferSyntaxUID = syntax
    elif syntax:
        if syntax == uid.JPEGLSLossless:
            pytest.importorskip("jpeg_ls")  # GDCM cannot write it through pydicom
        dataset.compress(syntax)
    dataset.update(elements)
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def item(**elements):
    dataset = Dataset()
    dataset.update(elements)
    return [dataset]


def table(first, bits, entries):
    (dataset,) = items = item()
    dataset.add_new("LUTDescriptor", "US", [len(entries), first, bits])
    dataset.add_new("LUTData", "US", list(entries))
    return items


def documented_pixels(path):
    """pydicom's pipeline with its own choice of decoder, from 0 to 255."""
    dataset = pydicom.dcmread(path, force=True)
    stored, bits = dataset.pixel_array, dataset.BitsStored
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        colours = apply_color_lut(stored, dataset)
        return colours * (255 / np.iinfo(colours.dtype).max)
    if stored.ndim == 3:
        return stored * (255 / (2**bits - 1))
    values = apply_voi_lut(apply_modality_lut(stored, dataset), dataset).astype(float)
    ends = np.array([0, 2**bits - 1]) - dataset.PixelRepresentation * 2 ** (bits - 1)
    has_range = "WindowWidth" in dataset or bits < 16
    black, white = apply_modality_lut(ends, dataset) if has_range else (values.min(), values.max())
    levels = (values - black) / (white - black) * 255
    return (255 - levels if dataset.PhotometricInterpretation == "MONOCHROME1" else levels)[
        ..., None
    ]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("path", sorted(SAMPLES.glob("*.dcm")), ids=lambda path: path.stem)
def test_pydicoms_samples_import_as_its_pipeline_shows_them_or_are_refused(
    path, imported, refused, tmp_path, monkeypatch
):
    monkeypatch.setattr("noisy_data.importing.images.loading.stop_workers", lambda: None)  # quicker
    (tmp_path / "scans" / "ct").mkdir(parents=True)
    shutil.copy(path, tmp_path / "scans" / "ct")
    if path.stem in REASONS:
        assert REASONS[path.stem] in refused(tmp_path / "scans")
        return
    expected = documented_pixels(path)
    height, width, channels = expected.shape

    shard = imported(
        tmp_path / "scans",
        image_size=f"{width}x{height}",
        channels="grey" if channels == 1 else "rgb",
    )

    np.testing.assert_allclose(shard.inputs[0], expected, atol=0.51)


RAMP = np.array([[0, 1000, 1024, 1124, 4095]], np.uint16)
SIGNED = np.array([[-2048, -100, 0, 100, 2047]], np.int16)
CT = {"RescaleSlope": 1, "RescaleIntercept": -1024}
WINDOW = {"WindowCenter": [0.5, 900], "WindowWidth": [256, 10]}
ENHANCED = item(PixelValueTransformationSequence=item(**CT), FrameVOILUTSequence=item(**WINDOW))
INVERTED = {"colours": "MONOCHROME1"}


@pytest.mark.parametrize(
    ("stored", "elements", "expected"),
    [
        (RAMP, {}, [0, 62, 64, 70, 255]),
        (RAMP // 4, {}, [0, 16, 16, 17, 64]),
        (RAMP // 4, {"bits": 16}, [0, 62, 64, 70, 255]),
        (SIGNED, {}, [0, 121, 128, 134, 255]),
        (SIGNED, WINDOW, [0, 28, 128, 228, 255]),
        (RAMP, CT | WINDOW, [0, 104, 128, 228, 255]),
        (RAMP, {"SharedFunctionalGroupsSequence": ENHANCED}, [0, 104, 128, 228, 255]),
        (RAMP, CT | WINDOW | {"VOILUTFunction": "SIGMOID"}, [0, 103, 127, 211, 255]),
        (RAMP, {"WindowCenter": 0, "WindowWidth": 0}, [0, 62, 64, 70, 255]),
        (RAMP, {"RescaleSlope": -1, "RescaleIntercept": 0}, [255, 193, 191, 185, 0]),
        (RAMP, INVERTED, [255, 193, 191, 185, 0]),
        (RAMP, INVERTED | {"PresentationLUTShape": "INVERSE"}, [255, 193, 191, 185, 0]),
        (
            RAMP,
            {"VOILUTSequence": table(0, 8, [n // 16 for n in range(4096)])},
            [0, 62, 64, 70, 255],
        ),
        (RAMP, {"ModalityLUTSequence": table(1000, 12, range(0, 4096, 32))}, [0, 0, 48, 247, 253]),
        (RAMP, {"syntax": uid.JPEGLSLossless}, [0, 62, 64, 70, 255]),
        (SIGNED, {"syntax": uid.RLELossless}, [0, 121, 128, 134, 255]),
        (RAMP, {"syntax": uid.DeflatedExplicitVRLittleEndian}, [0, 62, 64, 70, 255]),
    ],
)
def test_stored_values_become_the_grey_levels_of_a_viewer(stored, elements, expected, tmp_path):
    path = write_dicom(tmp_path / "scan", stored.repeat(16, axis=0), **elements)

    np.testing.assert_allclose(read_dicom(str(path)), [expected] * 16, atol=1)


def test_a_pacs_export_imports_and_predicts_and_keeps_nothing_of_its_headers(
    imported, tmp_path, caplog
):
    root, names = tmp_path / "export", ["ill/S1/IM0001", "well/1.2.840.4.17"]
    for seed, name in enumerate(names):
        write_dicom(root / name, pixels(80, 80, seed=seed), bits=8)
    shutil.copy(SAMPLES / "dicomdirtests" / "DICOMDIR", root)
    write(root / "ill" / "README", "Exported on Monday.")

    shard = imported(root)
    new = read_unlabelled(root, shard.manifest.task)

    assert shard.names == list(new.names) == names
    assert list(read_unlabelled(root / names[0], shard.manifest.task).names) == ["IM0001"]
    np.testing.assert_array_equal(new.inputs, shard.inputs)
    assert ("README" in caplog.text, "DICOMDIR" in caplog.text) == (True, False)
    stored = b"".join(file.read_bytes() for file in shard.folder.iterdir())
    assert shard.photos
    assert b"Jane" not in stored + caplog.text.encode()


def test_the_patient_is_read_from_the_header_alone(tmp_path):
    whole = write_dicom(tmp_path / "whole", RAMP)
    (tmp_path / "cut").write_bytes(whole.read_bytes()[:-4])
    write_dicom(tmp_path / "anonymous", RAMP, PatientID="")
    write(tmp_path / "text", "no image")

    found = [patient_of(str(tmp_path / n)) for n in ("whole", "cut", "anonymous", "text", "gone")]

    assert found == [SECRET, SECRET, "", "", ""]


def test_a_faulty_header_is_not_quoted(refused, tmp_path, caplog):
    with warnings.catch_warnings(action="ignore"):
        for keyword in ("PhotometricInterpretation", "VOILUTFunction"):
            write_dicom(tmp_path / "scans" / "ct" / keyword, RAMP, **WINDOW, **{keyword: SECRET})
    caplog.clear()

    message = refused(tmp_path / "scans")

    assert "2 of 2" in message
    assert "jane" not in (message + caplog.text).lower()


def test_an_oversized_file_is_refused_before_it_is_decoded(tmp_path, monkeypatch):
    wide = write_dicom(tmp_path / "wide", RAMP, Rows=60_000, Columns=60_000)
    blank = np.zeros((500, 500), np.uint16)
    bomb = write_dicom(tmp_path / "bomb", blank, syntax=uid.DeflatedExplicitVRLittleEndian)
    monkeypatch.setattr(dicom, "MAX_BYTES", 10 * bomb.stat().st_size)

    for path, limit in ((wide, "megapixels"), (bomb, "MiB")):
        with pytest.raises(UnreadableImageError, match=f"over the limit of .* {limit}"):
            read_dicom(str(path))


@pytest.mark.parametrize(
    "sample", ["SC_rgb_jpeg_gdcm", "MR_small_jpeg_ls_lossless", "SC_rgb_jpeg_dcmtk", "JPEG2000"]
)
@pytest.mark.parametrize("end", [b"", b"\xff\xd9"], ids=["open", "closed"])
def test_a_cut_off_stream_is_refused(sample, end, tmp_path):
    dataset = pydicom.dcmread(SAMPLES / f"{sample}.dcm")
    (frame,) = generate_frames(dataset.PixelData, number_of_frames=1)
    dataset.PixelData = encapsulate([frame[: len(frame) * 3 // 4] + end])
    dataset.save_as(tmp_path / "cut")

    with pytest.raises(UnreadableImageError, match="damaged"):
        read_dicom(str(tmp_path / "cut"))


def test_a_file_that_crashes_its_codec_is_refused_and_the_next_is_read(imported, tmp_path, caplog):
    sound = (SAMPLES / "SC_rgb_jpeg_dcmtk.dcm").read_bytes()
    (folder := tmp_path / "scans" / "ct").mkdir(parents=True)
    (folder / "1").write_bytes(sound.replace(b"JFIF\0\1", b"JFIF\0\x77"))  # GDCM aborts on this
    (folder / "2").write_bytes(sound)

    shard = imported(folder.parent, skip_bad=True)

    assert shard.names == ["ct/2"]
    assert "'ct/1': the file is a damaged" in caplog.text


def test_a_folder_called_dl_does_not_break_the_decoders(tmp_path):
    (tmp_path / "dl").mkdir()
    write_dicom(tmp_path / "scan", RAMP)
    code = f"import sys; sys.path.append({str(ROOT)!r}); import {dicom.__name__} as m; "

    said = subprocess.check_output(
        [sys.executable, "-c", code + "print(m.patient_of('scan'))"], cwd=tmp_path, text=True
    )

    assert said.strip() == SECRET
