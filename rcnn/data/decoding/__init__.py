"""Reading any image file as 8-bit RGB, by one set of rules for training and for `predict`."""

import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from typing import NamedTuple

from PIL import Image

from rcnn.arrays import Pixels
from rcnn.data.decoding.levels import to_rgb
from rcnn.data.decoding.orientation import Header, Size
from rcnn.data.decoding.pillow import open_with_pillow, source_of
from rcnn.data.decoding.source import Source
from rcnn.data.facts import PAGES
from rcnn.data.limits import MAX_PIXELS
from rcnn.errors import RcnnError

TIFF_PREFIXES = b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"
# The decoders report a damaged file in all of these ways.
DECODING_ERRORS = (
    *(OSError, SyntaxError, ValueError, EOFError, RuntimeError, LookupError, TypeError),
    *(ArithmeticError, struct.error, zlib.error),
)


class Decoded(NamedTuple):
    """A decoded image, with its header and the conversions that it needed."""

    header: Header
    pixels: Pixels  # with the EXIF orientation applied
    conversions: list[str]  # repairs, as `rcnn.data.facts` names them


def read_image(path: str | PathLike[str], labelled_hw: Size | None = None) -> Pixels:
    """Read an image file as (H, W, 3) uint8 RGB.

    The EXIF orientation is applied, unless `labelled_hw`, the size that its annotation states,
    shows that the labelling tool ignored it.
    """
    header, pixels, _ = decode(path)
    return header.as_stored(pixels) if header.labelled_as_stored(labelled_hw) else pixels


def decode(path: str | PathLike[str], least_side: int = 0) -> Decoded:
    """Decode a whole file. A JPEG may be reduced, down to `least_side` pixels a side, if given."""
    with _opened(path) as source:
        return _decoded(source, least_side)


def pixels_of(picture: Image.Image) -> Pixels:
    """Convert an image that Pillow holds as its file would be converted."""
    with explaining_errors(getattr(picture, "filename", "") or "from Pillow"):
        return _decoded(source_of(picture), 0).pixels


def read_header(path: str | PathLike[str]) -> Header:
    """Read an image's stored size and EXIF orientation."""
    with _opened(path) as source:
        return source.header


def is_image(path: str | PathLike[str]) -> bool:
    """Tell whether the file begins as an image does, whatever its name."""
    try:
        read_header(path)
    except RcnnError as error:
        return isinstance(error.__cause__, Image.DecompressionBombError)
    return True


@contextmanager
def explaining_errors(path: str | PathLike[str]) -> Iterator[None]:
    """Turn the decoders' exceptions into an `RcnnError` that names the file."""
    try:
        yield
    except Image.DecompressionBombError as error:
        raise RcnnError(
            f"{path} has over {MAX_PIXELS:,} pixels, the limit. Shrink or tile it."
        ) from error
    except DECODING_ERRORS as error:
        raise RcnnError(f"Cannot read the image {path}: {error}. Replace or remove it.") from error


@contextmanager
def _opened(path: str | PathLike[str]) -> Iterator[Source]:
    with explaining_errors(path):
        with open(path, "rb") as file:
            is_tiff = file.read(4) in TIFF_PREFIXES
        opener = open_with_pillow
        if is_tiff:  # The TIFF decoder takes a while to import, and is seldom needed.
            from rcnn.data.decoding.tiff import open_tiff as opener
        with opener(path) as source:
            yield source


def _decoded(source: Source, least_side: int) -> Decoded:
    bands = source.read(least_side)
    pixels, conversions = to_rgb(bands.values, bands.has_alpha)
    header, conversions = source.header, conversions + [PAGES] * bands.is_from_pages
    return Decoded(header, pixels if bands.is_upright else header.upright(pixels), conversions)
