"""From a DICOM data set's stored values to the 8-bit pixels that a viewer shows."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, uid
from pydicom.encaps import generate_frames
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.processing import (
    apply_color_lut,
    apply_modality_lut,
    apply_voi,
    apply_windowing,
)

from noisy_data.importing.images.dicom import DAMAGED
from noisy_data.lazy_images import UnreadableImageError
from noisy_data.schema.task import Images

JPEG_LS = "pyjpegls" if sys.version_info < (3, 14) else "gdcm"  # pyjpegls has no later wheel
# Named, so that the pixels do not depend on which other plug-ins are installed. Pillow would
# fill in what a damaged JPEG lacks without a word.
CODECS = {
    uid.JPEGBaseline8Bit: "gdcm",
    uid.JPEGExtended12Bit: "gdcm",
    uid.JPEGLossless: "gdcm",
    uid.JPEGLosslessSV1: "gdcm",
    uid.JPEGLSLossless: JPEG_LS,
    uid.JPEGLSNearLossless: JPEG_LS,
    uid.JPEG2000Lossless: "gdcm",
    uid.JPEG2000: "gdcm",
    uid.RLELossless: "pydicom",
}
END_OF_IMAGE = b"\xff\xd9"
GREY = ("MONOCHROME1", "MONOCHROME2")
WHITE = 255
FULL_WORD = 16  # bits; so many say nothing of the range that the device uses
UNSUPPORTED = "is a DICOM file {}, which cannot be read; export it {}"

Numbers = NDArray[Any]


def needs_codec(dataset: Dataset) -> bool:
    syntax = dataset.file_meta.TransferSyntaxUID
    if syntax in uid.UncompressedTransferSyntaxes:
        return False
    if syntax not in CODECS or (syntax == uid.JPEGExtended12Bit and dataset.BitsStored > 8):
        kind = "in 12-bit lossy JPEG" if syntax in CODECS else "in a rare compression"
        raise UnreadableImageError(UNSUPPORTED.format(kind, "uncompressed"))
    return True


def displayed(dataset: Dataset) -> Images:
    stored, facts = _decoded(dataset)
    colours = facts["photometric_interpretation"]  # YBR has become RGB
    if colours in GREY and stored.ndim == 2:
        return _grey(stored, dataset, facts.get("bits_stored", 32))
    if colours == "RGB" and stored.ndim == 3:
        return _scaled(stored, 0, 2 ** facts["bits_stored"] - 1)
    if colours == "PALETTE COLOR" and stored.ndim == 2:
        return _from_palette(stored, dataset)
    raise UnreadableImageError(UNSUPPORTED.format("in a rare colour space", "as RGB"))


def _decoded(dataset: Dataset) -> tuple[Numbers, dict[str, Any]]:
    syntax = dataset.file_meta.TransferSyntaxUID
    if syntax in (*uid.JPEGTransferSyntaxes, *uid.JPEGLSTransferSyntaxes):
        (frame,) = generate_frames(dataset.PixelData, number_of_frames=1)
        if END_OF_IMAGE not in frame.rstrip(b"\0")[-8:]:  # a codec may make up the rest
            raise UnreadableImageError(DAMAGED)
    stored, facts = get_decoder(syntax).as_array(dataset, decoding_plugin=CODECS.get(syntax, ""))
    if facts["number_of_frames"] != 1:  # more pixels than the header tells of
        raise UnreadableImageError(DAMAGED)
    return stored, facts


def _grey(stored: Numbers, dataset: Dataset, bits: int) -> Images:
    if stored.dtype.kind == "f" and not np.isfinite(stored).all():
        raise UnreadableImageError("has pixels that are not finite numbers")
    if stored.dtype.itemsize > 2:
        return _grey_levels(stored, dataset, bits)
    # Once for each value and not for each pixel, which would take 8 bytes apiece several times.
    lowest = int(stored.min())
    levels = _grey_levels(np.arange(lowest, int(stored.max()) + 1), dataset, bits)
    return np.roll(np.resize(levels, 2**FULL_WORD), lowest)[stored]


def _grey_levels(stored: Numbers, dataset: Dataset, bits: int) -> Images:
    """The modality's rescale or table, then the window or its table, then the polarity."""
    rescale = _holder(dataset, "PixelValueTransformationSequence")
    voi = _holder(dataset, "FrameVOILUTSequence")
    ends = np.array([0, 2**bits - 1]) - (
        2 ** (bits - 1) if dataset.get("PixelRepresentation") else 0
    )
    if rescale.get("ModalityLUTSequence"):
        table, white = _table(dataset, rescale, "ModalityLUTSequence")
        values, ends = apply_modality_lut(stored.astype(np.int64), table), np.array([0, white])
    else:
        slope = float(rescale.get("RescaleSlope") or 1)
        intercept = float(rescale.get("RescaleIntercept") or 0)
        values, ends = stored * np.float64(slope) + intercept, ends * slope + intercept
    if voi.get("VOILUTSequence"):
        table, white = _table(dataset, voi, "VOILUTSequence")
        levels = _scaled(apply_voi(np.rint(values).astype(np.int64), table), 0, white)
    elif window := _window(voi):
        levels = _scaled(apply_windowing(values, window), 0, WHITE)
    else:
        span = ends if bits < FULL_WORD else values
        levels = _scaled(values, span.min(), span.max())
    # Both say the same thing, and an X-ray often has both.
    is_inverted = dataset.PhotometricInterpretation == "MONOCHROME1"
    is_inverted = is_inverted or dataset.get("PresentationLUTShape") == "INVERSE"
    return WHITE - levels if is_inverted else levels


def _holder(dataset: Dataset, sequence: str) -> Dataset:
    """An enhanced image keeps its rescale and window in functional groups."""
    for groups in ("PerFrameFunctionalGroupsSequence", "SharedFunctionalGroupsSequence"):
        if dataset.get(groups) and (items := dataset[groups][0].get(sequence)):
            holder: Dataset = items[0]
            return holder
    return dataset


def _table(dataset: Dataset, holder: Dataset, sequence: str) -> tuple[Dataset, int]:
    """A data set with the first lookup table alone, and that table's white."""
    table, item = Dataset(), holder[sequence][0]
    entries, first, bits = item.LUTDescriptor
    if isinstance(item.LUTData, bytes) and len(item.LUTData) == (entries or 2**FULL_WORD):
        item.add_new("LUTData", "US", list(item.LUTData))  # a byte for each entry
    # pydicom indexes a table in the type of its entries, so one of 8 bits would wrap round.
    item.LUTDescriptor = [entries, first, FULL_WORD]
    table.file_meta = dataset.file_meta
    setattr(table, sequence, [item])
    return table, 2**bits - 1


def _window(holder: Dataset) -> Dataset | None:
    """A data set for which pydicom maps the first window to 8 bits. A width of 0 means none."""
    centre, width = (holder.get(key) for key in ("WindowCenter", "WindowWidth"))
    if centre is None or width is None or not (width := float(np.ravel(width)[0])) > 0:
        return None
    window = Dataset()
    window.PhotometricInterpretation, window.BitsStored, window.PixelRepresentation = GREY[1], 8, 0
    window.WindowCenter, window.WindowWidth = float(np.ravel(centre)[0]), width
    linear = "LINEAR" if width >= 1 else "LINEAR_EXACT"
    window.VOILUTFunction = holder.get("VOILUTFunction") or linear
    return window


def _from_palette(stored: Numbers, dataset: Dataset) -> Images:
    entries, _, bits = dataset.RedPaletteColorLookupTableDescriptor
    colours = apply_color_lut(stored, dataset)[..., :3]
    wraps = (entries or 2**FULL_WORD) > 2 ** (8 * colours.itemsize)
    if wraps or not dataset.file_meta.TransferSyntaxUID.is_little_endian:  # pydicom misreads both
        raise UnreadableImageError(UNSUPPORTED.format("with a rare kind of palette", "as RGB"))
    return _scaled(colours, 0, 2**bits - 1 if colours.max() < 2**bits else 2**FULL_WORD - 1)


def _scaled(values: Numbers, black: float, white: float) -> Images:
    if values.dtype == np.uint8 and (black, white) == (0, WHITE):
        return values
    shares = (values - np.float64(black)) / (float(white) - float(black) or 1)
    if not np.isfinite(shares).all():
        raise UnreadableImageError(DAMAGED)
    levels: Images = np.rint(shares.clip(0, 1) * WHITE).astype(np.uint8)
    return levels
