"""Parsing one COCO JSON file into small records, and serialising one."""

import json
import math
import re
import sys
from collections.abc import Iterator, Mapping
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from rcnn.data.annotation import Annotation, Corners, around_points, around_rotated
from rcnn.data.limits import MAX_COORDINATE, MAX_JSON_BYTES, refuse_large_file
from rcnn.errors import RcnnError
from rcnn.text import class_name, read_text

TRUE = 1, "1", "true", "True"


class Row(NamedTuple):
    """One of a file's annotations, without the outline that takes most of its memory."""

    image: str
    category: str
    box: Corners | str  # Text says why there is none.
    area: float | None
    is_crowd: bool
    encloses: bool
    id: Any


class Document(NamedTuple):
    """A COCO file. Ids are keyed as text, since exporters mix 1 and "1"."""

    images: list[dict[str, Any]]
    rows: list[Row]
    names: dict[str, str]  # by category id


def key(value: Any) -> str:
    """Return an id as text, so that 1, 1.0 and "1" are equal."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def read_json(path: str, object_hook: Any = None) -> Any:
    """Parse a JSON file, and say where it is damaged if it is."""
    refuse_large_file(path, MAX_JSON_BYTES)
    try:
        return json.loads(read_text(path), object_hook=object_hook, strict=False)
    except (ValueError, RecursionError) as error:
        raise RcnnError(
            f"{path} is not valid JSON: {error}. Repair it, or export it again."
        ) from error


def read_document(path: str) -> Document | None:
    """Read a file of COCO's object labels, or return None for JSON of any other kind."""
    refuse_large_file(path, MAX_JSON_BYTES)
    with open(path, "rb") as file:
        if not re.search(rb'"\0?i\0?m\0?a\0?g\0?e\0?(s\0?"|_\0?i\0?d)', file.read()):
            return None
    found = read_json(path, lambda each: _row(each) if _is_annotation(each) else each)
    if not isinstance(found, dict) or not found.keys() >= {"images", "annotations"}:
        return None
    if "categories" not in found:
        if any(isinstance(each, Row) for each in found["annotations"] or []):
            raise RcnnError(f"{path} has no categories, so its classes have no names. Add them.")
        return None
    try:
        for number, each in enumerate(rows := found["annotations"] or [], 1):
            if not isinstance(each, Row):
                raise ValueError(f"annotation {number} needs an image_id and a category_id")
        names: dict[str, str] = {}
        for each in found["categories"]:
            name = "" if each["name"] is None else class_name(str(each["name"]))
            if names.setdefault(key(each["id"]), name) != name:
                raise ValueError(f"two categories have the id {each['id']}")
        images = [
            each | {"id": each["id"], "file_name": "" + each["file_name"]}
            for each in found["images"]
        ]
    except (KeyError, TypeError, ValueError) as error:
        cause = f"an image or a category has no {error}" if isinstance(error, KeyError) else error
        raise RcnnError(f"{path} is not as COCO has it: {cause}. Correct it.") from error
    return Document(images, rows, names)


def to_json(annotations: Mapping[str, Annotation]) -> str:
    """Serialise some images' annotations. COCO has no `difficult` flag, so that is lost."""
    everything = (
        each for found in annotations.values() for each in (*found.objects, *found.crowds)
    )
    numbers = {name: n for n, name in enumerate(sorted({each.name for each in everything}), 1)}
    images, rows = [], list[dict[str, Any]]()
    for number, found in enumerate(annotations.values(), 1):
        height, width = found.image_hw or (0, 0)
        images.append({"id": number, "file_name": found.filename, "width": width, "height": height})
        for is_crowd, objects in enumerate((found.objects, found.crowds)):
            for each in objects:
                x1, y1, x2, y2 = each.box
                ids = {"id": len(rows) + 1, "image_id": number, "category_id": numbers[each.name]}
                shape = {
                    "bbox": [x1, y1, x2 - x1, y2 - y1],
                    "area": each.area or (x2 - x1) * (y2 - y1),
                }
                rows.append(ids | shape | {"iscrowd": is_crowd})
    categories = [{"id": number, "name": name} for name, number in numbers.items()]
    return json.dumps({"images": images, "annotations": rows, "categories": categories})


def _is_annotation(each: dict[str, Any]) -> bool:
    return "image_id" in each and "category_id" in each


def _row(each: dict[str, Any]) -> Row:
    box: Corners | str
    area, encloses = None, False
    try:
        box, encloses = _box(each)
        # Some exporters write 0 for every area.
        area = stated if (stated := float(each.get("area") or 0)) > 0 else None
    except (ValueError, TypeError, KeyError, ArithmeticError) as error:
        box = str(error) if isinstance(error, ValueError) else "its shape is malformed"
    image, category = (sys.intern(key(each[name])) for name in ("image_id", "category_id"))
    return Row(image, category, box, area, each.get("iscrowd") in TRUE, encloses, each.get("id"))


def _box(each: dict[str, Any]) -> tuple[Corners, bool]:
    """Return an annotation's corners, and whether they enclose another shape."""
    bbox, outline = [*map(float, each.get("bbox") or ())], each.get("segmentation")
    if outline and not any(bbox):
        box, encloses = (
            _around_mask(outline) if isinstance(outline, dict) else _around(outline),
            True,
        )
    elif len(bbox) != 4:
        raise ValueError("it has no bbox of four numbers, nor a segmentation")
    elif min(bbox[2:]) < 0:
        raise ValueError(f"its size is negative: {bbox[2]:g}×{bbox[3]:g}")
    else:
        (x, y, width, height), notes = bbox, each.get("attributes")
        degrees = (
            float(notes.get("rotation") or 0) % 180 if isinstance(notes, dict) else 0
        )  # CVAT's
        box = around_rotated((x, y, x + width, y + height), math.radians(degrees))
        encloses = bool(degrees)
    if not sum(map(abs, box)) < MAX_COORDINATE:
        raise ValueError("its box is not in numbers of pixels")
    return box, encloses


def _around(polygons: list[Any]) -> Corners:
    values = [float(value) for value in _flattened(polygons)]
    if len(values) < 4 or len(values) % 2:
        raise ValueError("it has no bbox, and its segmentation is not a list of points")
    return around_points(values)


def _flattened(nested: Any) -> Iterator[Any]:
    for each in nested:
        yield from _flattened(each) if isinstance(each, list) else [each]


def _around_mask(mask: dict[str, Any]) -> Corners:
    """Return the box of a run-length mask, whose runs go down the columns and start outside it."""
    height, counts = mask["size"][0], mask["counts"]
    ends = [*accumulate(_decoded(counts) if isinstance(counts, str) else counts)]
    points: list[float] = []
    for start, end in [*pairwise(ends)][::2]:
        if start < end:
            (left, top), (right, bottom) = divmod(start, height), divmod(end - 1, height)
            top, bottom = (top, bottom) if left == right else (0, height - 1)
            points += left, top, right + 1, bottom + 1
    if not points:
        raise ValueError("it has no bbox, and its mask is empty")
    return around_points(points)


def _decoded(text: str) -> list[int]:
    """Decode COCO's compressed run lengths.

    Each character holds five bits, and a sixth if more follow. The last of them is the sign. From
    the fourth on, a length is stored as its difference from the one two places before.
    """
    counts: list[int] = []
    value = shift = 0
    for code in (ord(character) - ord("0") for character in text):
        value, shift = value | (code & 31) << shift, shift + 5
        if not code & 32:
            value -= (1 << shift) * bool(code & 16)
            counts.append(value + (counts[-2] if len(counts) > 2 else 0))
            value = shift = 0
    return counts
