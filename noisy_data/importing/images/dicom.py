"""A DICOM file's image and its patient. No other header field leaves here, not even in a message.

pydicom is slow to import, so it is imported for the first DICOM file.
"""

import logging
import os
import re
import sys
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from types import ModuleType
from typing import IO, TYPE_CHECKING

from noisy_data.importing.images.limits import MAX_BYTES, MAX_PIXELS, TOO_LARGE, TOO_LONG
from noisy_data.lazy_images import UnreadableImageError
from noisy_data.schema.task import Images

if TYPE_CHECKING:
    from pydicom import Dataset

PREAMBLE, MAGIC = 128, b"DICM"
# Older files have neither, and start with an early element of group 2 or 8.
FIRST_ELEMENT = re.compile(
    rb"[\x02\x08]\0[\0-\x18]\0([A-Z]{2}|.\0\0\0)|\0\x08\0[\0-\x18][A-Z]{2}", re.DOTALL
)
INFLATED_AT_ONCE = 2**14  # bytes, which may grow a thousandfold
DAMAGED = "is a damaged or cut-off DICOM file; export it again"
NO_IMAGE = "is a DICOM file without an image, such as a report, a plan or a cut-off file"


def is_dicom(path: str) -> bool:
    """Judge by the content, since an export from a PACS often has no suffix."""
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123 - a Path for each file is slow
            return starts_as_dicom(file)
    except OSError:
        return False


def starts_as_dicom(file: IO[bytes]) -> bool:
    start = file.read(PREAMBLE + len(MAGIC))
    return start[PREAMBLE:] == MAGIC or FIRST_ELEMENT.match(start) is not None


def patient_of(path: str) -> str:
    """The Patient ID, or "" if the file has none or is no readable DICOM file."""
    if not is_dicom(path):
        return ""
    try:
        with warnings.catch_warnings(action="ignore"), _refusing_damage():
            return str(_read(path, "PatientID").get("PatientID") or "").strip()
    except UnreadableImageError:
        return ""


def dicom_size(path: str) -> tuple[int, int]:
    """Height and width."""
    with _refusing_damage():
        return _checked_size(_read(path, "Rows", "Columns", "NumberOfFrames"))


def read_dicom(path: str, isolated: bool = False) -> Images:
    """The image as a viewer shows it: uint8, height x width, with three channels if in colour.

    Args:
        isolated: Whether this process may crash, as a codec can on a damaged file.
    """
    with _refusing_damage():
        dataset = _read(path)
        _checked_size(dataset)
        if not any(f"{kind}PixelData" in dataset for kind in ("", "Float", "DoubleFloat")):
            raise UnreadableImageError(DAMAGED)
        from noisy_data.importing.images import dicom_pixels, dicom_workers

        if dicom_pixels.needs_codec(dataset) and not isolated:
            return dicom_workers.read_in_worker(path)
        return dicom_pixels.displayed(dataset)


@contextmanager
def _refusing_damage() -> Iterator[None]:
    _pydicom()  # a broken installation is not the file's fault
    try:
        yield
    except UnreadableImageError:
        raise
    except Exception:  # pydicom raises many kinds, and their texts quote the header
        raise UnreadableImageError(DAMAGED) from None


@cache
def _pydicom() -> ModuleType:
    # GDCM takes any `dl` on the path, such as a user's folder, for Python 2's module.
    hidden = sys.modules.setdefault("dl", None) is None  # type: ignore[arg-type]
    try:
        import pydicom
    finally:
        if hidden:
            sys.modules.pop("dl", None)
    pydicom.config.logger.setLevel(logging.CRITICAL)  # its lines quote the header too
    return pydicom


def _read(path: str, *keywords: str) -> "Dataset":
    """The whole file, or only the header's elements with these `keywords`."""
    from pydicom import dcmread, filereader, uid
    from pydicom.tag import Tag

    with open(path, "rb") as file:  # noqa: PTH123
        if os.fstat(file.fileno()).st_size > MAX_BYTES:
            raise UnreadableImageError(TOO_LONG)
        filereader.read_preamble(file, force=True)
        meta = filereader.read_dataset(file, False, True, stop_when=lambda tag, *_: tag.group != 2)
        if meta.get("TransferSyntaxUID") == uid.DeflatedExplicitVRLittleEndian:
            _check_inflated_size(file)
        file.seek(0)
        only = [Tag(keyword) for keyword in keywords] or None
        dataset = dcmread(file, stop_before_pixels=bool(only), force=True, specific_tags=only)
    if not dataset.file_meta.get("TransferSyntaxUID"):
        is_implicit, is_little = dataset.original_encoding
        explicit = uid.ExplicitVRLittleEndian if is_little else uid.ExplicitVRBigEndian
        dataset.file_meta.TransferSyntaxUID = (
            uid.ImplicitVRLittleEndian if is_implicit else explicit
        )
    return dataset


def _check_inflated_size(file: IO[bytes]) -> None:
    """pydicom inflates the whole file in memory, even for its header."""
    inflater, size = zlib.decompressobj(-zlib.MAX_WBITS), 0
    while not inflater.eof and (piece := file.read(INFLATED_AT_ONCE)):
        if (size := size + len(inflater.decompress(piece))) > MAX_BYTES:
            raise UnreadableImageError(TOO_LONG)


def _checked_size(dataset: "Dataset") -> tuple[int, int]:
    if not (dataset.get("Rows") and dataset.get("Columns")):
        raise UnreadableImageError(NO_IMAGE)
    if int(dataset.get("NumberOfFrames") or 1) > 1:
        raise UnreadableImageError("has several pages or frames; save each as a file")
    if dataset.Rows * dataset.Columns > MAX_PIXELS:
        raise UnreadableImageError(TOO_LARGE)
    return dataset.Rows, dataset.Columns
