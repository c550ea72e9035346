"""One image of any common kind, as upright 8-bit pixels of a given size."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from noisy_data.importing.images.dicom import dicom_size, is_dicom, read_dicom, starts_as_dicom
from noisy_data.importing.images.limits import MAX_BYTES, TOO_LONG
from noisy_data.importing.images.limits import MAX_PIXELS as MAX_PIXELS
from noisy_data.importing.images.limits import TOO_LARGE as TOO_LARGE
from noisy_data.lazy_images import Shape, UnreadableImageError
from noisy_data.schema.task import Images

KINDS = "JPEG, PNG, TIFF, BMP, GIF, WebP or DICOM"
# Pillow picks a decoder by content, and some of its others start outside programs.
FORMATS = ("JPEG", "PNG", "GIF", "BMP", "WEBP", "TIFF")
SIDEWAYS = (5, 6, 7, 8)  # EXIF orientations
BACKGROUND = "white"  # as a viewer shows transparency
PHOTO_SIDE, PHOTO_LENGTH = 256, 1024  # the most for a larger copy's shorter and longer side
PHOTO_QUALITY = 92

Decoded = tuple[Images, bytes]
"""An image's stored pixels, and its larger copy if it has one."""


@contextmanager
def opened_image(source: str | io.BytesIO) -> Iterator[Image.Image]:
    """Open a file or its content. Any failure in the block is an `UnreadableImageError`."""
    try:
        # Given a name, Pillow maps an uncompressed TIFF into memory, and scrambles a turned one.
        # A Path for each file would cost time and memory.
        with open(source, "rb") if isinstance(source, str) else source as file:  # noqa: PTH123
            # Before Pillow looks, since a DICOM file may start as a TIFF file does.
            if isinstance(source, str) and starts_as_dicom(file):
                yield Image.fromarray(read_dicom(source))
                return
            if file.seek(0, os.SEEK_END) > MAX_BYTES:
                raise UnreadableImageError(TOO_LONG)
            with Image.open(file, formats=FORMATS) as image:
                if image.width * image.height > MAX_PIXELS:
                    raise UnreadableImageError(TOO_LARGE)
                yield image
    except UnreadableImageError:
        raise
    except Image.DecompressionBombError as error:
        raise UnreadableImageError(TOO_LARGE) from error
    except UnidentifiedImageError as error:
        raise UnreadableImageError(f"is not a {KINDS} image") from error
    except Exception as error:  # Pillow's decoders raise many kinds on damaged files
        cause = getattr(error, "strerror", None)
        raise UnreadableImageError(
            f"cannot be read ({cause})" if cause else f"is corrupt ({error})"
        ) from error


def upright_size(path: str) -> tuple[int, int] | None:
    """Height and width, or None for a bad file."""
    try:
        if is_dicom(path):
            return dicom_size(path)
        with opened_image(path) as image:
            # For other formats, Pillow turns the size itself or must decode to find the tag.
            tags = image.getexif() if "exif" in image.info else Image.Exif()
            is_sideways = tags.get(ExifTags.Base.Orientation) in SIDEWAYS
            return image.size if is_sideways else (image.height, image.width)
    except UnreadableImageError:
        return None


def read_image(path: str, shape: Shape, crop: bool = False, keep_photo: bool = False) -> Decoded:
    with opened_image(path) as image:
        # A phone's JPEG often carries a preview as a second frame.
        if image.format != "MPO" and getattr(image, "is_animated", False):
            raise UnreadableImageError("has several pages or frames; save each as a file")
        whole = min(image.size)
        if not crop:  # a large JPEG decodes faster at a smaller scale
            image.draft(None, (2 * max(shape),) * 2)
        ImageOps.exif_transpose(image, in_place=True)
        pixels = fit(image, shape, crop)
        if not keep_photo:
            return pixels, b""
        if min(image.size) >= min(whole, PHOTO_SIDE):
            return pixels, larger_copy(image, shape)
    with opened_image(path) as image:  # that scale was too small for the copy
        image.draft(None, (PHOTO_SIDE, PHOTO_SIDE))
        ImageOps.exif_transpose(image, in_place=True)
        return pixels, larger_copy(image, shape)


def fit(image: Image.Image, shape: Shape, crop: bool = False) -> Images:
    """Unless told to `crop`, scale the whole image: what matters in a scan may lie at its edge."""
    height, width, channels = shape
    image = _grey_or_rgb(image)
    if crop:
        return central_square(image, width)
    if image.size != (width, height):
        image = image.resize((width, height), Image.Resampling.BILINEAR)
    mode = "L" if channels == 1 else "RGB"
    return np.asarray(image if image.mode == mode else image.convert(mode)).reshape(shape)


def larger_copy(image: Image.Image, shape: Shape) -> bytes:
    """A JPEG in the image's own proportions, or nothing if `shape` holds as many pixels."""
    scale = min(1, PHOTO_SIDE / min(image.size), PHOTO_LENGTH / max(image.size))
    width, height = (max(1, round(scale * length)) for length in image.size)
    if width * height <= shape[0] * shape[1]:
        return b""
    image = _grey_or_rgb(image).resize((width, height), Image.Resampling.BICUBIC)
    image, stored = image.convert("L") if shape[2] == 1 else image, io.BytesIO()
    image.info = {}  # Pillow would copy a comment, which may name a patient
    image.save(stored, "JPEG", quality=PHOTO_QUALITY, subsampling="4:4:4")
    return stored.getvalue()


def _grey_or_rgb(image: Image.Image) -> Image.Image:
    if image.mode[0] in "IF":
        image = _eight_bits(image)
    if image.has_transparency_data:
        backdrop = Image.new("RGBA", image.size, BACKGROUND)
        image = Image.alpha_composite(backdrop, image.convert("RGBA"))
    return image if image.mode in ("L", "RGB") else image.convert("RGB")


def central_square(image: Image.Image, side: int) -> Images:
    """Scale the short side to `side` and keep the middle, rounding as torchvision does."""
    starts, ends = [], []
    for length in image.size:
        scaled = side * length // min(image.size)
        start = round((scaled - side) / 2)
        starts.append(start * length / scaled)
        ends.append((start + side) * length / scaled)
    box = starts[0], starts[1], ends[0], ends[1]
    return np.asarray(image.convert("RGB").resize((side, side), Image.Resampling.BILINEAR, box))


def _eight_bits(image: Image.Image) -> Image.Image:
    """Scale by the format's range and not by the image's own, so that brightness keeps meaning."""
    is_twelve_bits = getattr(image, "tag_v2", {}).get(ExifTags.Base.BitsPerSample) == (12,)
    white = 1 if image.mode == "F" else 4095 if is_twelve_bits else 65535
    values = np.asarray(image)
    if not 0 <= values.min() <= values.max() <= white:
        raise UnreadableImageError(
            f"has pixels from {values.min():g} to {values.max():g}; scale them to 0 to {white}"
        )
    return Image.fromarray(np.rint(values * np.float32(255 / white)).astype(np.uint8))
