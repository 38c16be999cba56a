"""Painting boxes and captions on a picture."""

import colorsys
import math
import zlib
from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image

from rcnn.arrays import Boxes, Pixels

FONT = cv2.FontFace("sans")  # built in, with Cyrillic and Chinese
COLUMNS, GAP = 8, 4


def draw_boxes(
    image: Pixels, boxes: Boxes, names: Sequence[str], captions: Sequence[str]
) -> Image.Image:
    """A copy with the first boxes on top. A class has the same colour in every picture."""
    picture, unit = image.copy(), max(1, max(image.shape) / 500)
    size, height, margin = round(12 * unit), round(16 * unit), round(3 * unit)
    corners = boxes.round().astype(int).tolist()
    objects = list(zip(corners, map(_colour, names), captions, strict=True))[::-1]
    for (x1, y1, x2, y2), colour, _ in objects:
        cv2.rectangle(picture, (x1, y1), (x2 - 1, y2 - 1), colour, round(2 * unit))
    for (x1, y1, _, _), colour, caption in objects:
        width = cv2.getTextSize((0, 0), caption, (0, 0), FONT, size)[2] + 2 * margin
        left, top = max(0, min(x1, image.shape[1] - width)), max(0, y1 - height)
        cv2.rectangle(picture, (left, top), (left + width, top + height), colour, cv2.FILLED)
        cv2.putText(picture, caption, (left + margin, top + size), (0, 0, 0), FONT, size)
    return Image.fromarray(picture)


def contact_sheet(tiles: Sequence[Pixels], captions: Sequence[str]) -> Image.Image:
    """Tiles of one size, in rows, each with its caption in a corner."""
    side, columns = len(tiles[0]) + GAP, min(len(tiles), COLUMNS)
    sheet = np.full(
        (math.ceil(len(tiles) / columns) * side - GAP, columns * side - GAP, 3), 255, np.uint8
    )
    for number, (tile, caption) in enumerate(zip(tiles, captions, strict=True)):
        top, left = (side * place for place in divmod(number, columns))
        sheet[top : top + len(tile), left : left + len(tile)] = tile
        sheet[top : top + 18, left : left + 36] = 0
        cv2.putText(sheet, caption, (left + 3, top + 14), (255, 255, 255), FONT, 14)
    return Image.fromarray(sheet)


def _colour(name: str) -> tuple[int, ...]:
    hue = zlib.crc32(name.encode()) % 360 / 360
    return tuple(round(255 * level) for level in colorsys.hsv_to_rgb(hue, 0.65, 1))
