"""Parsing one VOC XML file, whichever tool wrote it."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from lxml import etree

from rcnn.dataset.outlines import Corners, children, fields, number, outlines, tag
from rcnn.errors import RcnnError
from rcnn.limits import MAX_OBJECTS, MAX_XML_BYTES
from rcnn.text import class_name

FALSE = re.compile(r"|false|no|none|null|unspecified|[-+]?0*\.?0*", re.IGNORECASE)
TRUE = re.compile(r"true|yes|[-+]?[0-9]*\.?[0-9]*", re.IGNORECASE)


class NotAnAnnotation(RcnnError):
    """Well-formed XML of some other kind."""


class Object(NamedTuple):
    place: str  # its file and its number there, for messages
    name: str
    corners: Corners
    difficult: bool
    truncated: bool
    encloses: bool  # It was labelled with a rotated box or a polygon.


class Annotation(NamedTuple):
    filename: str = ""
    image_hw: tuple[float, float] | None = None
    objects: tuple[Object, ...] = ()
    faults: tuple[str, ...] = ()  # of the objects that are missing from those
    copies: int = 0  # objects that were dropped for repeating another's class and box


def read_annotation(path: str, others: Sequence[str] = ()) -> Annotation:
    """One image's labels. The `others` are further files that add objects to it."""
    filename, image_hw, objects, faults = "", None, [], []
    for each in (path, *others):
        root = _parse(each)
        elements = (element for element in root.iter() if tag(element) == "object")
        for count, element in enumerate(elements, 1):
            try:
                objects += _objects(element, f"{each}, object {count}")
            except ValueError as error:
                faults.append(f"{each}, object {count}: {error}. Correct or delete it.")
            if len(objects) + len(faults) > MAX_OBJECTS:
                raise RcnnError(
                    f"{each} has over {MAX_OBJECTS:,} objects, the limit. Tile the image."
                )
        size = _size(root, each)
        if image_hw and size and size != image_hw:
            raise RcnnError(f"{path} and {each} give one image two sizes. Correct one of them.")
        filename, image_hw = filename or fields(root).get("filename", ""), image_hw or size

    distinct: dict[tuple[str, Corners], Object] = {}
    for found in objects:
        distinct.setdefault((found.name, found.corners), found)
    copies = len(objects) - len(distinct)
    return Annotation(filename, image_hw, tuple(distinct.values()), tuple(faults), copies)


def _size(root: etree._Element, path: str) -> tuple[float, float] | None:
    size = {name: text for each in children(root, "size") for name, text in fields(each).items()}
    try:
        height, width = (number(size.get(side) or "0") for side in ("height", "width"))
    except ValueError as error:
        raise RcnnError(f"{path}, <size>: {error}. Correct or delete it.") from error
    return (height, width) if min(height, width) > 0 else None


def _parse(path: str) -> etree._Element:
    try:
        with open(path, "rb") as file:
            if file.seek(0, 2) > MAX_XML_BYTES:
                raise RcnnError(f"{path} is over {MAX_XML_BYTES:,} bytes, the limit. Shorten it.")
            file.seek(0)
            parser = etree.XMLParser(resolve_entities=False, remove_comments=True, remove_pis=True)
            root = etree.fromstring(file.read(), parser)
    except OSError as error:
        raise RcnnError(f"Cannot read {path}: {error.strerror}. Restore it.") from error
    except etree.XMLSyntaxError as error:
        remedy = "Repair the XML there, or export it again."
        if "entity" in error.msg.lower():
            remedy = "Write a bare & as &amp;."
        if "encoding" in error.msg.lower():
            remedy = "Save it as UTF-8, or declare its encoding in the first line."
        raise RcnnError(f"{path}: {error.msg.strip()}. {remedy}") from error
    if (name := tag(root)) != "annotation":
        raise NotAnAnnotation(f"{path} holds <{name}>, not <annotation>. Export as Pascal VOC.")
    for entity in root.iter(etree.Entity):
        raise RcnnError(f"{path} uses the entity {entity.text}. Write its text out instead.")
    return root


def _objects(element: etree._Element, place: str) -> list[Object]:
    own = fields(element)
    if not (name := class_name(own.get("name", ""))):
        raise ValueError("it has no <name>")
    if (difficult := _flag(own.get("difficult", ""))) is None:
        raise ValueError(f"<difficult> is {own['difficult']!r}, not 0 or 1")
    truncated = bool(_flag(own.get("truncated", "")))  # Only the report reads it.
    boxes, encloses = outlines(element)
    return [Object(place, name, box, difficult, truncated, encloses) for box in boxes]


def _flag(text: str) -> bool | None:
    """Any number but zero is true. Text that is no flag gives None."""
    return False if FALSE.fullmatch(text) else True if TRUE.fullmatch(text) else None
