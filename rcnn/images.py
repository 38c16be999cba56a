"""Decoding and resizing pictures. Pillow is the only decoder, so EXIF has one meaning."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from typing import Any, NamedTuple

import cv2
import numpy as np
from PIL import ExifTags, Image

from rcnn.arrays import Array, Pixels
from rcnn.errors import RcnnError
from rcnn.limits import MAX_PIXELS

FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "GIF", "PPM", "AVIF")
SIZE_SLACK = 2  # pixels by which an annotation's size may differ from its image's
TURNS = {  # by EXIF orientation; any other value means upright
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
Size = tuple[float, float]

warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # MAX_PIXELS takes its place


def sizes_agree(a: Size, b: Size) -> bool:
    return abs(a[0] - b[0]) <= SIZE_SLACK and abs(a[1] - b[1]) <= SIZE_SLACK


class Header(NamedTuple):
    stored_hw: tuple[int, int]
    orientation: int

    @property
    def upright_hw(self) -> tuple[int, int]:
        return self.stored_hw[::-1] if self.orientation >= 5 else self.stored_hw

    def labelled_as_stored(self, labelled_hw: Size | None) -> bool:
        """Whether the labelling tool ignored the turn, as some do. The size gives that away."""
        if not labelled_hw or sizes_agree(labelled_hw, self.upright_hw):
            return False
        return sizes_agree(labelled_hw, self.stored_hw)

    def turn_in_doubt(self, labelled_hw: Size | None) -> bool:
        same_either_way = sizes_agree(self.stored_hw, self.upright_hw)
        return self.orientation in TURNS and (same_either_way or not labelled_hw)


@contextmanager
def opened(path: str | PathLike[str]) -> Iterator[tuple[Image.Image, Header]]:
    too_large = f"{path} has over {MAX_PIXELS:,} pixels, the limit. Shrink or tile it."
    try:
        with Image.open(path, formats=FORMATS) as stored:
            if stored.width * stored.height > MAX_PIXELS:
                raise RcnnError(too_large)
            if stored.mode == "F":
                raise RcnnError(f"{path} has float pixels, of no known range. Save it in 8 bits.")
            tag = stored.getexif().get(ExifTags.Base.Orientation, 1)
            is_ours_to_turn = tag in TURNS and stored.format != "TIFF"  # Pillow turns those itself
            yield stored, Header((stored.height, stored.width), int(tag) if is_ours_to_turn else 1)
    except Image.DecompressionBombError as error:
        raise RcnnError(too_large) from error
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        raise RcnnError(f"Cannot read the image {path}: {error}. Replace or remove it.") from error


def read_header(path: str | PathLike[str], verify: bool = False) -> Header:
    with opened(path) as (stored, header):
        if verify:
            stored.draft(None, (1, 1))  # a JPEG is then read to its end, but at an eighth the size
            stored.load()
        return header


def read_image(path: str | PathLike[str], labelled_hw: Size | None = None) -> Pixels:
    """A file's pixels: upright, unless `labelled_hw` shows that it was labelled as stored."""
    with opened(path) as (picture, header):
        if header.orientation in TURNS and not header.labelled_as_stored(labelled_hw):
            picture = picture.transpose(TURNS[header.orientation])
        if picture.mode.startswith("I"):  # 16 bits, which converting would saturate
            grey = (np.asarray(picture) >> 8).clip(0, 255).astype(np.uint8)
            return np.dstack([grey, grey, grey])
        picture.info.pop("transparency", None)
        return np.array(picture if picture.mode == "RGB" else picture.convert("RGB"))


def checked_pixels(image: Any) -> Pixels:
    pixels = np.asarray(image)
    if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] != 3 or not pixels.size:
        raise RcnnError(
            f"An image must be RGB uint8 of shape (H, W, 3), not {pixels.dtype} {pixels.shape}. "
            "rcnn.read_image(path) gives one."
        )
    return np.ascontiguousarray(pixels)


def resize(image: Pixels, new_hw: tuple[int, int]) -> Pixels:
    shrinking = new_hw[0] * new_hw[1] < image.shape[0] * image.shape[1]
    method = cv2.INTER_AREA if shrinking else cv2.INTER_LINEAR
    return cv2.resize(image, new_hw[::-1], interpolation=method)


def resize_labels(labels: Array, new_hw: tuple[int, ...]) -> Array:
    return cv2.resize(labels, new_hw[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)


def fit(image: Pixels, max_pixels: int, min_pixels: int = 0) -> tuple[Pixels, Array]:
    """The image with its area within those limits, and the (4,) factors that take boxes onto it."""
    height, width = image.shape[:2]
    factor = math.sqrt(min(max(height * width, min_pixels), max_pixels) / (height * width))
    new_hw = max(1, round(height * factor)), max(1, round(width * factor))
    return resize(image, new_hw), box_scale(image.shape, new_hw)


def box_scale(image_hw: tuple[int, ...], new_hw: tuple[int, ...]) -> Array:
    return np.array([new_hw[1] / image_hw[1], new_hw[0] / image_hw[0]] * 2, np.float32)
