"""The formats that Pillow opens, and the few files among them that it would misread or refuse."""

import io
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pi_heif
import simplejpeg
from PIL import ExifTags, Image, ImageFile

from rcnn.data.decoding.orientation import Header
from rcnn.data.decoding.source import Bands, Source, refuse_past_limit

# Pillow runs outside programs for some of its other formats. TGA has no signature, so it is last.
FORMATS = (
    *("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF", "HEIF", "JPEG2000"),
    *("DIB", "PCX", "QOI", "SGI", "SUN", "TGA"),
)
PNG_SIGNATURE, START_OF_JPEG, END_OF_JPEG = b"\x89PNG\r\n\x1a\n", b"\xff\xd8\xff", b"\xff\xd9"

pi_heif.register_heif_opener()
warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # MAX_PIXELS takes its place.
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.")  # damaged metadata


@contextmanager
def open_with_pillow(path: str | PathLike[str]) -> Iterator[Source]:
    """Open an image with Pillow, leaving deep colour and damaged metadata to OpenCV."""
    try:
        picture = Image.open(path, formats=FORMATS)
    except (OSError, ValueError):
        if not (source := _despite_damaged_metadata(path)):
            raise
        yield source
        return
    with picture:
        is_deep = _has_deep_colour(picture)  # Reading a PNG's EXIF loads it, and hides this.
        source = source_of(picture)
        yield source._replace(read=lambda _: _read_with_opencv(path)) if is_deep else source


def source_of(picture: Any) -> Source:
    """Take an open image of Pillow's."""
    refuse_past_limit(picture.width * picture.height)
    hw, read = (picture.height, picture.width), partial(read_bands, picture)
    if picture.format == "HEIF":
        return Source(Header.of(hw, picture.info.get("original_orientation"), True), read)
    return Source(Header.of(hw, _orientation(picture)), read)


def read_bands(picture: ImageFile.ImageFile, least_side: int) -> Bands:
    """Decode an open image, reducing a JPEG down to `least_side` pixels a side if that is not 0."""
    is_jpeg, is_upright = picture.format in ("JPEG", "MPO"), picture.format in ("TIFF", "HEIF")
    if least_side and is_jpeg:
        picture.draft(None, (least_side, least_side))
    try:
        picture.load()
    except OSError:
        if not (is_jpeg and picture.filename) or not (whole := _whole_jpeg(str(picture.filename))):
            raise
        picture = Image.open(io.BytesIO(whole))
    if picture.mode.startswith(("I", "F")):
        return Bands(np.array(picture), False, is_upright)
    mode = "RGBA" if picture.has_transparency_data else "RGB"
    values = np.array(picture if picture.mode == mode else picture.convert(mode))
    return Bands(values, mode == "RGBA", is_upright)


def _despite_damaged_metadata(path: str | PathLike[str]) -> Source | None:
    """Open a PNG or JPEG with OpenCV, or return None if that cannot help.

    Pillow refuses a file for one bad text or profile chunk, which libpng and libjpeg skip.
    """
    with open(path, "rb") as file:
        signature, width, height = struct.unpack(">8s8xII", file.read(24).ljust(24, b"\0"))
    if signature == PNG_SIGNATURE:
        refuse_past_limit(width * height)
        return Source(Header((height, width), 1), lambda _: _read_with_opencv(path))
    if signature.startswith(START_OF_JPEG) and (whole := _whole_jpeg(path)):
        upright = cv2.imdecode(np.frombuffer(whole, np.uint8), cv2.IMREAD_COLOR_RGB)
        return Source(Header(upright.shape[:2], 1), lambda _: Bands(upright))
    return None


def _orientation(picture: Image.Image) -> object:
    try:
        return picture.getexif().get(ExifTags.Base.Orientation)
    except (struct.error, SyntaxError, ValueError, TypeError, LookupError):
        return None  # The pixels may still be intact.


def _has_deep_colour(picture: ImageFile.ImageFile) -> bool:
    """Tell whether a colour image may have over 8 bits a band, which Pillow would cut to 8."""
    if picture.mode not in ("RGB", "RGBA") or not picture.tile:
        return False
    decoder, _, _, arguments = picture.tile[0]
    if decoder.startswith("ppm"):
        return isinstance(arguments, tuple) and arguments[-1] > 255
    return decoder == "jpeg2k" or (picture.format == "PNG" and ";16" in str(arguments))


def _read_with_opencv(path: str | PathLike[str]) -> Bands:
    values = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
    if values is None:
        raise OSError("its pixels are damaged or truncated")
    bands = np.atleast_3d(values).shape[2]
    return Bands(values[..., [2, 1, 0, 3][:bands]] if bands >= 3 else values, bands == 4)


def _whole_jpeg(path: str | PathLike[str]) -> bytes | None:
    """Return a JPEG's bytes with an end marker added, or None if pixels are missing.

    The check uses a strict decoder, because the others would fill in the missing pixels.
    """
    whole = Path(path).read_bytes() + END_OF_JPEG
    try:
        height, width, *_ = simplejpeg.decode_jpeg_header(whole)
        refuse_past_limit(height * width)
        simplejpeg.decode_jpeg(whole, min_factor=8, strict=True)
    except ValueError:
        return None
    return whole
