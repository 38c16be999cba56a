"""Decoding and resizing pictures. Pillow is the only decoder, so EXIF means one thing everywhere."""

import math
from os import PathLike
from typing import Any

import cv2
import numpy as np
from PIL import Image, ImageOps

from rcnn.arrays import Array, Pixels
from rcnn.errors import RcnnError


def read_image(path: str | PathLike[str]) -> Pixels:
    """An image file's pixels, upright."""
    try:
        with Image.open(path) as stored:
            ImageOps.exif_transpose(stored, in_place=True)
            if stored.mode.startswith("I"):  # 16 bits, which converting would saturate
                grey = (np.asarray(stored) >> 8).astype(np.uint8)
                return np.dstack([grey, grey, grey])
            return np.array(stored.convert("RGB"))
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise RcnnError(f"Cannot read the image {path}: {error}. Replace or remove it.") from error


def checked_pixels(image: Any) -> Pixels:
    pixels = np.asarray(image)
    if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] != 3 or not pixels.size:
        raise RcnnError(
            f"An image must be RGB uint8 of shape (H, W, 3), not {pixels.dtype} {pixels.shape}."
        )
    return np.ascontiguousarray(pixels)


def resize(image: Pixels, factor: float) -> tuple[Pixels, Array]:
    """The image scaled by about `factor`, and the exact (4,) factors that take boxes onto it."""
    height, width = image.shape[:2]
    new_width, new_height = max(1, round(width * factor)), max(1, round(height * factor))
    method = cv2.INTER_AREA if factor < 1 else cv2.INTER_LINEAR
    scale = np.array([new_width / width, new_height / height] * 2, np.float32)
    return cv2.resize(image, (new_width, new_height), interpolation=method), scale


def shrink(image: Pixels, max_pixels: int) -> tuple[Pixels, Array]:
    """`resize`, only as far as needed to fit `max_pixels`."""
    return resize(image, min(1, math.sqrt(max_pixels / (image.shape[0] * image.shape[1]))))
