"""Checking, normalising and resizing images."""

import math
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from rcnn.arrays import Array, Pixels
from rcnn.errors import RcnnError
from rcnn.ops.boxes import scaled


def checked_pixels(image: Any) -> Pixels:
    """Return the image as a contiguous (H, W, 3) uint8 array, or raise if it is anything else."""
    pixels = np.asarray(image)
    if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] != 3 or not pixels.size:
        raise RcnnError(
            f"An image must be RGB uint8 of shape (H, W, 3), not {pixels.dtype} {pixels.shape}. "
            "rcnn.read_image(path) gives one."
        )
    return np.ascontiguousarray(pixels)


class Normaliser:
    """The input normalisation that pretrained weights expect, for values from 0 to 1."""

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        levels = np.arange(256).reshape(256, 1, 1) / 255
        self._levels = ((levels - mean) / np.array(std)).astype(np.float32)
        black, white = self._levels[[0, 255], 0]
        self.gains, self.shifts = (white - black) / 255, black

    def __call__(self, image: Pixels) -> Array:
        """Return the image as (H, W, 3) float32, in which the weights' mean colour is zero."""
        return cv2.LUT(image, self._levels)


def resize(image: Pixels, new_hw: tuple[int, int]) -> Pixels:
    """Resize an image, by area averaging if it shrinks and bilinearly otherwise."""
    shrinking = new_hw[0] * new_hw[1] < image.shape[0] * image.shape[1]
    method = cv2.INTER_AREA if shrinking else cv2.INTER_LINEAR
    return cv2.resize(image, new_hw[::-1], interpolation=method)


def resize_labels(labels: Array, new_hw: tuple[int, ...]) -> Array:
    """Resize an (H, W) map of integers by nearest neighbour, so that no labels are blended."""
    return cv2.resize(labels, new_hw[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)


def fit(image: Pixels, max_pixels: int, min_pixels: int = 0) -> tuple[Pixels, Array]:
    """Resize an image so that its area is within the limits, and keep its aspect ratio.

    Return the new image and the (4,) factors that take boxes from the old pixels to the new.
    """
    height, width = image.shape[:2]
    factor = math.sqrt(min(max(height * width, min_pixels), max_pixels) / (height * width))
    new_hw = max(1, round(height * factor)), max(1, round(width * factor))
    return resize(image, new_hw), scaled(np.ones(4, np.float32), image.shape, new_hw)
