"""Checking that two formats in one folder say the same about each image."""

import os
from collections import defaultdict
from contextlib import suppress
from functools import partial

from rcnn.data.annotation import Annotation, Entry, Object, Reading
from rcnn.errors import RcnnError

SAME_EDGE = 2.5  # in pixels. Converters differ in their origin, and some round.
Named = tuple[str, Reading]


def cross_checked(chosen: Named, other: Named) -> Reading:
    """Return the chosen format's reading, whose labels now raise where the other's differ.

    Labels are compared when they are read, so the cache's inspection does it once for each image.
    The other format may cover fewer images, but not objects in further ones.
    """
    (name, reading), (other_name, other_reading) = chosen, other
    if not any(map(_has_objects, other_reading.entries)):
        return reading
    choose = f"Choose with --set data.format={name} or --set data.format={other_name}."
    theirs, ours = _by_stem(other_reading), _by_stem(reading)
    for stem in theirs.keys() - ours.keys():
        for entry in theirs[stem]:
            if entry.pair.image and _has_objects(entry):
                raise RcnnError(
                    f"The {other_name.upper()} labels in {entry.pair.annotation.path} are for "
                    f"{entry.pair.image.path}, which has no {name.upper()} labels. {choose}"
                )

    def read(entry: Entry, rivals: list[Entry]) -> Annotation:
        own = entry.read()
        if own.faults or any(_agree(own, rival, entry) for rival in rivals):
            return own
        image = entry.pair.image.path if entry.pair.image else entry.pair.annotation.stem
        raise RcnnError(
            f"The {name.upper()} labels in {entry.pair.annotation.path} and the "
            f"{other_name.upper()} labels in {rivals[0].pair.annotation.path} differ for "
            f"{os.path.basename(image)}. {choose}"
        )

    def checked(entry: Entry) -> Entry:
        namesakes = theirs.get(_stem(entry), [])
        rivals = [each for each in namesakes if each.pair.image == entry.pair.image]
        if not (rivals := rivals or namesakes[:1] * (len(ours[_stem(entry)]) == 1)):
            return entry
        own_files = *entry.own_files, *(path for each in rivals for path in each.own_files)
        digest = entry.digest + "".join(each.digest for each in rivals)
        if not entry.class_numbers:  # Results may come with the other format's ids.
            entry = entry._replace(coco_id=rivals[0].coco_id, class_numbers=rivals[0].class_numbers)
        return entry._replace(read=partial(read, entry, rivals), own_files=own_files, digest=digest)

    return reading._replace(entries=[*map(checked, reading.entries)])


def _stem(entry: Entry) -> str:
    return (entry.pair.image or entry.named_by or entry.pair.annotation).stem


def _by_stem(reading: Reading) -> dict[str, list[Entry]]:
    """Group the entries by their images' stems, since each format may have its own copies."""
    found = defaultdict(list)
    for entry in reading.entries:
        if not entry.is_presumed:
            found[_stem(entry)].append(entry)
    return dict(found)


def _has_objects(entry: Entry) -> bool:
    with suppress(RcnnError):
        return bool(entry.read().objects)
    return False


def _agree(own: Annotation, rival: Entry, entry: Entry) -> bool:
    """Tell whether the objects pair up. Converters often drop the difficult ones and the crowds."""
    try:
        other = rival.read()
    except RcnnError:
        return False
    image_hw = own.image_hw or other.image_hw
    if not image_hw and entry.pair.image:
        from rcnn.data.decoding import read_header

        image_hw = read_header(entry.pair.image.path).upright_hw
    ours, theirs = (_objects(each, image_hw) for each in (own, other))
    for each in ours:
        if twin := next((t for t in theirs if _is_same(each, t)), None):
            theirs.remove(twin)
        elif not each.difficult:
            return False
    return all(each.difficult for each in theirs)


def _objects(annotation: Annotation, image_hw: tuple[float, float] | None) -> list[Object]:
    """Return the objects clipped to the image, with the crowd regions last as difficult ones."""
    height, width = image_hw or (float("inf"),) * 2

    def clipped(each: Object) -> Object:
        x1, y1, x2, y2 = each.box
        return each._replace(box=(max(x1, 0), max(y1, 0), min(x2, width), min(y2, height)))

    crowds = (each._replace(difficult=True) for each in annotation.crowds)
    return [*map(clipped, (*annotation.in_pixels(image_hw).without_copies().objects, *crowds))]


def _is_same(one: Object, other: Object) -> bool:
    edges = zip(one.box, other.box, strict=True)
    return one.name == other.name and all(abs(a - b) <= SAME_EDGE for a, b in edges)
