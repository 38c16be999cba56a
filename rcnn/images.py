"""Decoding and resizing pictures. Pillow is the only decoder, so EXIF means one thing everywhere."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from typing import Any

import cv2
import numpy as np
from PIL import Image, ImageOps

from rcnn.arrays import Array, Pixels
from rcnn.errors import RcnnError


@contextmanager
def _opened(path: str | PathLike[str]) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as stored:
            yield stored
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise RcnnError(f"Cannot read the image {path}: {error}. Replace or remove it.") from error


def read_image(path: str | PathLike[str]) -> Pixels:
    """An image file's pixels, upright."""
    with _opened(path) as stored:
        ImageOps.exif_transpose(stored, in_place=True)
        if stored.mode.startswith("I"):  # 16 bits, which converting would saturate
            grey = (np.asarray(stored) >> 8).astype(np.uint8)
            return np.dstack([grey, grey, grey])
        return np.array(stored.convert("RGB"))


def count_pixels(path: str | PathLike[str]) -> int:
    """From the header alone."""
    with _opened(path) as stored:
        return stored.width * stored.height


def checked_pixels(image: Any) -> Pixels:
    pixels = np.asarray(image)
    if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] != 3 or not pixels.size:
        raise RcnnError(
            f"An image must be RGB uint8 of shape (H, W, 3), not {pixels.dtype} {pixels.shape}."
        )
    return np.ascontiguousarray(pixels)


def resize(image: Pixels, new_hw: tuple[int, int]) -> Pixels:
    shrinking = new_hw[0] * new_hw[1] < image.shape[0] * image.shape[1]
    method = cv2.INTER_AREA if shrinking else cv2.INTER_LINEAR
    return cv2.resize(image, new_hw[::-1], interpolation=method)


def fit(image: Pixels, max_pixels: int, min_pixels: int = 0) -> tuple[Pixels, Array]:
    """The image with its area within those limits, and the (4,) factors that take boxes onto it."""
    height, width = image.shape[:2]
    factor = math.sqrt(min(max(height * width, min_pixels), max_pixels) / (height * width))
    new_height, new_width = max(1, round(height * factor)), max(1, round(width * factor))
    scale = np.array([new_width / width, new_height / height] * 2, np.float32)
    return resize(image, (new_height, new_width)), scale
