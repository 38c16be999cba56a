"""From a file's own bands and number type to 8-bit RGB."""

import cv2
import numpy as np

from rcnn.arrays import Array, Pixels
from rcnn.dataset.facts import EXTRA_BANDS, STRETCHED, TRANSPARENT

OUTLIER_ROOM = 0.5  # how far outliers may widen the range on each side, as a share of it
NO_DATA = 1e30  # Float rasters mark missing pixels with values beyond this.
LIGHT = 170  # the mean level from which a shape shows better on black


def to_rgb(values: Array, has_alpha: bool) -> tuple[Pixels, list[str]]:
    """(H, W, 3) pixels from (H, W) or (H, W, bands) values, and the conversions that it took."""
    values, conversions = np.atleast_3d(values), []
    colour = values[..., :-1] if has_alpha else values
    kept = 3 if colour.shape[2] >= 3 else 1
    if colour.shape[2] > kept:
        colour = colour[..., :kept]
        conversions.append(EXTRA_BANDS)
    if colour.dtype != np.uint8:
        colour = stretched(colour)
        conversions.append(STRETCHED)
    pixels = np.ascontiguousarray(colour) if kept == 3 else np.repeat(colour, 3, axis=2)
    if has_alpha:
        alpha = values[..., -1]
        # Some programs fill the band with zeros, and mean nothing by it.
        if alpha.any() and alpha.min() < full_scale(alpha):
            pixels = _on_ground(pixels, alpha.astype(np.float32) / full_scale(alpha))
            conversions.append(TRANSPARENT)
    return pixels, conversions


def full_scale(values: Array) -> float:
    return float(np.iinfo(values.dtype).max) if values.dtype.kind in "iu" else 1.0


def stretched(values: Array) -> Array:
    """(H, W, bands) values with the range in use mapped onto 0 to 255, alike for all bands.

    That range runs from the least value to the greatest. A hot pixel or a border of "no data" would
    flatten all the rest, so outliers widen it only by `OUTLIER_ROOM` and are then clipped.
    """
    is_valid = np.abs(values) < np.float64(NO_DATA)
    if not is_valid.any():
        return np.zeros(values.shape, np.uint8)
    least = values[is_valid].min()
    levels = np.where(is_valid, values, least).astype(np.result_type(values, np.float32))
    levels = (levels - least).astype(np.float32)
    low, high = 0.0, float(levels.max())
    if not high:  # A flat image has no range of its own.
        return np.full(values.shape, round(255 * np.clip(least / full_scale(values), 0, 1)), "u1")

    smooth = cv2.medianBlur(levels, 3)
    usual = smooth[(smooth > low) & (smooth < high)]
    if usual.size and (room := OUTLIER_ROOM * float(np.ptp(usual))):
        low, high = max(low, usual.min() - room), min(high, usual.max() + room)
    return ((levels - low) * (255 / (high - low))).round().clip(0, 255).astype(np.uint8)


def _on_ground(pixels: Pixels, opacity: Array) -> Pixels:
    """Lay the image on white, or on black if what shows of it is light."""
    level = (cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY) * opacity).sum() / opacity.sum()
    ground = np.full_like(pixels, 0 if level >= LIGHT else 255)
    return cv2.blendLinear(pixels, ground, opacity, 1 - opacity)
