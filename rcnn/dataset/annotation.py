"""Parsing one VOC XML file, whichever tool wrote it."""

import unicodedata
from typing import NamedTuple

from lxml import etree

from rcnn.errors import RcnnError
from rcnn.limits import MAX_OBJECTS, MAX_XML_BYTES

CORNERS = ("xmin", "ymin", "xmax", "ymax")
FLAGS = {"": False, "0": False, "false": False, "unspecified": False, "1": True, "true": True}
MAX_COORDINATE = 1e9


class NotAnAnnotation(RcnnError):
    """Well-formed XML of some other kind."""


class Object(NamedTuple):
    number: int  # of its <object>, from 1
    name: str
    corners: tuple[float, ...]  # as written: 1-based and inclusive
    difficult: bool
    truncated: bool


class Annotation(NamedTuple):
    filename: str = ""
    image_hw: tuple[float, float] | None = None
    objects: tuple[Object, ...] = ()
    faults: tuple[str, ...] = ()  # of the objects that are missing from those


def read_annotation(path: str) -> Annotation:
    root = _parse(path)
    objects, faults = [], []
    for number, element in enumerate(root.iter("{*}object"), 1):
        try:
            objects += _objects(element, number)
        except ValueError as error:
            faults.append(f"{path}, object {number}: {error}. Correct or delete it.")
        if len(objects) + len(faults) > MAX_OBJECTS:
            raise RcnnError(f"{path} has over {MAX_OBJECTS:,} objects, the limit. Tile the image.")

    size = {k: v for each in root.iterchildren("{*}size") for k, v in _fields(each).items()}
    try:
        height, width = (_number(size.get(side) or "0") for side in ("height", "width"))
    except ValueError as error:
        raise RcnnError(f"{path}, <size>: {error}. Correct or delete it.") from error
    image_hw = (height, width) if min(height, width) > 0 else None
    return Annotation(_fields(root).get("filename", ""), image_hw, tuple(objects), tuple(faults))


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
    if (tag := root.tag.rpartition("}")[2]) != "annotation":
        raise NotAnAnnotation(f"{path} holds <{tag}>, not <annotation>. Export as Pascal VOC.")
    for entity in root.iter(etree.Entity):
        raise RcnnError(f"{path} uses the entity {entity.text}. Write its text out instead.")
    return root


def _fields(element: etree._Element) -> dict[str, str]:
    """Direct children only, as parts and attributes have names of their own. The last one wins."""
    return {child.tag.rpartition("}")[2]: (child.text or "").strip() for child in element}


def _objects(element: etree._Element, number: int) -> list[Object]:
    fields, bndboxes = _fields(element), list(element.iterchildren("{*}bndbox"))
    name = unicodedata.normalize("NFC", fields.get("name", ""))
    flag = fields.get("difficult", "").lower()
    if not name or not bndboxes:
        raise ValueError(f"it has no <{'bndbox' if name else 'name'}>")
    if flag not in FLAGS:
        raise ValueError(f"<difficult> is {flag!r}, not 0 or 1")
    truncated = FLAGS.get(fields.get("truncated", "").lower(), False)  # only the report reads it
    return [
        Object(number, name, _corners(_fields(box)), FLAGS[flag], truncated) for box in bndboxes
    ]


def _corners(fields: dict[str, str]) -> tuple[float, ...]:
    if absent := [corner for corner in CORNERS if not fields.get(corner)]:
        raise ValueError(f"it has no <{absent[0]}>")
    xmin, ymin, xmax, ymax = (_number(fields[corner]) for corner in CORNERS)
    if xmin > xmax or ymin > ymax:  # swapping them could hide an exporter's bug
        raise ValueError(
            f"its corners are reversed: x {xmin:g} to {xmax:g}, y {ymin:g} to {ymax:g}"
        )
    return xmin, ymin, xmax, ymax


def _number(text: str) -> float:
    try:
        if abs(number := float(text)) < MAX_COORDINATE:
            return number
    except ValueError:
        pass
    raise ValueError(f"{text[:40]!r} is not a number of pixels")
