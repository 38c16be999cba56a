"""Reading one PASCAL VOC annotation file."""

import math
import unicodedata
from typing import NamedTuple

import numpy as np
from lxml import etree

from rcnn.arrays import Array, Boxes
from rcnn.boxes import as_boxes, sides
from rcnn.errors import RcnnError

CORNERS = ("xmin", "ymin", "xmax", "ymax")
MIN_SIDE = 2
FLAGS = {"": False, "0": False, "false": False, "unspecified": False, "1": True, "true": True}


class Labels(NamedTuple):
    """An image's objects, in file order."""

    boxes: Boxes
    names: list[str]
    difficult: Array

    def trainable(self) -> "Labels":
        """Without stray clicks, which are scored as the devkit would but never learnt from."""
        kept = np.flatnonzero(sides(self.boxes).min(1) >= MIN_SIDE)
        return Labels(self.boxes[kept], [self.names[i] for i in kept], self.difficult[kept])


def read_labels(path: str) -> Labels:
    try:
        with open(path, "rb") as file:
            root = etree.fromstring(file.read(), etree.XMLParser(resolve_entities=False))
    except (OSError, etree.XMLSyntaxError) as error:
        raise RcnnError(f"Cannot read the annotation {path}: {error}. Repair it.") from error

    boxes, names, difficult = [], [], []
    for number, element in enumerate(root.iterchildren("object"), 1):
        try:
            # Direct children only: a person's parts have names and boxes of their own.
            fields = _fields(element)
            name = unicodedata.normalize("NFC", fields.get("name", ""))
            flag = fields.get("difficult", "").lower()
            bndboxes = list(element.iterchildren("bndbox"))
            if not name or not bndboxes:
                raise ValueError("it needs a <name> and a <bndbox>")
            if flag not in FLAGS:
                raise ValueError(f"<difficult> is {flag!r}, not 0 or 1")
            for bndbox in bndboxes:
                boxes.append(_box(_fields(bndbox)))
                names.append(name)
                difficult.append(FLAGS[flag])
        except ValueError as error:
            raise RcnnError(f"{path}, object {number}: {error}. Correct or delete it.") from error
    return Labels(as_boxes(boxes), names, np.array(difficult, bool))


def _fields(element: etree._Element) -> dict[str, str]:
    return {child.tag: (child.text or "").strip() for child in element}


def _box(fields: dict[str, str]) -> tuple[float, float, float, float]:
    texts = [fields.get(corner, "") for corner in CORNERS]
    try:
        xmin, ymin, xmax, ymax = map(float, texts)
    except ValueError:
        xmin = ymin = xmax = ymax = math.nan
    if not math.isfinite(xmin + ymin + xmax + ymax):
        raise ValueError(f"its corners {texts} are not four numbers")
    if xmin > xmax or ymin > ymax:
        raise ValueError(f"its corners {texts} are reversed")
    return max(xmin - 1, 0), max(ymin - 1, 0), xmax, ymax
