"""Painting boxes and captions on a picture."""

import colorsys
import zlib
from collections.abc import Sequence

from PIL import Image, ImageDraw, ImageFont

from rcnn.arrays import Boxes, Pixels


def draw_boxes(
    image: Pixels, boxes: Boxes, names: Sequence[str], captions: Sequence[str]
) -> Image.Image:
    """A copy with the first boxes on top. A class has the same colour in every picture."""
    picture = Image.fromarray(image)
    pen = ImageDraw.Draw(picture)
    unit = max(1, max(picture.size) / 500)
    font = ImageFont.load_default(13 * unit)
    objects = list(zip(boxes.tolist(), map(_colour, names), captions, strict=True))[::-1]
    for box, colour, _ in objects:
        pen.rectangle(box, outline=colour, width=round(2 * unit))
    for (x1, y1, _, _), colour, caption in objects:
        width, height = font.getlength(caption) + 6 * unit, 16 * unit
        left, top = max(0, min(x1, picture.width - width)), max(0, y1 - height)
        pen.rectangle((left, top, left + width, top + height), fill=colour)
        pen.text((left + 3 * unit, top), caption, "black", font)
    return picture


def _colour(name: str) -> tuple[int, ...]:
    hue = zlib.crc32(name.encode()) % 360 / 360
    return tuple(round(255 * level) for level in colorsys.hsv_to_rgb(hue, 0.65, 1))
