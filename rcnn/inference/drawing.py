"""Painting boxes, label maps and captions on a picture."""

import colorsys
import math
import zlib
from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image

from rcnn.arrays import Array, Boxes, Pixels
from rcnn.data.label_maps import overlay
from rcnn.modeling.postprocessing import Detections
from rcnn.ops.boxes import sides

FONT = cv2.FontFace("sans")  # OpenCV's built-in font covers Cyrillic and Chinese too.
COLUMNS, GAP = 8, 4
SMALL_OBJECT = 60  # pixels


def draw_boxes(
    image: Pixels, boxes: Boxes, names: Sequence[str], captions: Sequence[str]
) -> Image.Image:
    """Return a copy of the image with captioned boxes, the earlier ones drawn on top.

    The (N, 4) boxes are in the image's pixels. A class name has the same colour in every picture.
    """
    picture = image.copy()
    corners = boxes.round().astype(int).tolist()
    objects = list(zip(corners, map(_colour, names), captions, strict=True))[::-1]
    # Small objects get small captions and thin lines, which would otherwise hide them.
    typical = np.median(sides(boxes).max(1)) if len(boxes) else 0
    unit = min(_unit(image), max(float(typical) / SMALL_OBJECT, 1))
    for (x1, y1, x2, y2), colour, _ in objects:
        cv2.rectangle(picture, (x1, y1), (x2 - 1, y2 - 1), colour, round(2 * unit))
    for (x1, y1, _, _), colour, caption in objects:
        _write(picture, caption, x1, y1, colour, unit)
    return Image.fromarray(picture)


def draw_detections(image: Pixels, found: Detections) -> Image.Image:
    """Return a copy of the image with each detection's box, class and score."""
    captions = [f"{name} {score:.2f}" for _, score, name in zip(*found, strict=True)]
    return draw_boxes(image, found.boxes, found.names, captions)


def draw_labels(image: Pixels, labels: Array, classes: Sequence[str]) -> Image.Image:
    """Return a copy of the image with each class of an (H, W) label map tinted and named.

    A name is written at the point that lies furthest inside its class's pixels.
    """
    picture = overlay(image, labels)
    for label in np.flatnonzero(np.bincount(labels.ravel())[1:]) + 1:
        depths = cv2.distanceTransform(np.pad(labels == label, 1).view(np.uint8), cv2.DIST_L1, 3)
        x, y = cv2.minMaxLoc(depths)[3]
        _write(picture, classes[int(label) - 1], x, y, (255, 255, 255), _unit(image))
    return Image.fromarray(picture)


def _unit(image: Pixels) -> float:
    """Return the factor by which lines and text grow on a large image."""
    return max(1, max(image.shape) / 500)


def _write(
    picture: Pixels, caption: str, x: int, bottom: int, colour: tuple[int, ...], unit: float
) -> None:
    size, height, margin = (round(length * unit) for length in (12, 16, 3))
    width = cv2.getTextSize((0, 0), caption, (0, 0), FONT, size)[2] + 2 * margin
    left, top = max(0, min(x, picture.shape[1] - width)), max(0, bottom - height)
    cv2.rectangle(picture, (left, top), (left + width, top + height), colour, cv2.FILLED)
    cv2.putText(picture, caption, (left + margin, top + size), (0, 0, 0), FONT, size)


def contact_sheet(tiles: Sequence[Pixels], captions: Sequence[str]) -> Image.Image:
    """Lay out square tiles of one size in rows, each with its caption in a corner."""
    side, columns = len(tiles[0]) + GAP, min(len(tiles), COLUMNS)
    rows = math.ceil(len(tiles) / columns)
    sheet = np.full((rows * side - GAP, columns * side - GAP, 3), 255, np.uint8)
    for number, (tile, caption) in enumerate(zip(tiles, captions, strict=True)):
        top, left = (side * place for place in divmod(number, columns))
        sheet[top : top + len(tile), left : left + len(tile)] = tile
        sheet[top : top + 18, left : left + 36] = 0
        cv2.putText(sheet, caption, (left + 3, top + 14), (255, 255, 255), FONT, 14)
    return Image.fromarray(sheet)


def _colour(name: str) -> tuple[int, ...]:
    hue = zlib.crc32(name.encode()) % 360 / 360
    return tuple(round(255 * level) for level in colorsys.hsv_to_rgb(hue, 0.65, 1))
