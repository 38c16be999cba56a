"""COCO: a JSON file for each split, or one for all, with boxes as x, y, width and height."""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from rcnn.data.annotation import Annotation, Corners, Entry, Object, Pair, Reading
from rcnn.data.files import File, Files, path_parts, without_image_suffix
from rcnn.data.formats.coco.document import Document, Row, key, read_document, to_json
from rcnn.data.formats.coco.images import ImageIndex, stated_split
from rcnn.data.limits import refuse_too_many_objects
from rcnn.errors import RcnnError

# The official archive has these beside the `instances` files, for the same images.
OTHER_TASKS = re.compile(r"(captions|person_keypoints|panoptic|stuff|image_info|labels)_.*")
LABELLED = "train", "val", "trainval"
SCORED_LAST: dict[str | None, int] = {"val": 1, "test": 2}  # Their ids prevail, for the results.


def recognises(files: Files) -> bool:
    return bool(files.jsons)


def read(files: Files) -> Reading:
    """Parse the JSON files, and give each image its own part of them."""
    stems = {image.stem for image in files.images}  # Labelme names a JSON file for each image.
    candidates = [file for file in files.jsons if without_image_suffix(file.stem) not in stems]
    if any(file.stem.startswith("instances") for file in candidates):
        candidates = [file for file in candidates if not OTHER_TASKS.fullmatch(file.stem)]
    for file in candidates:
        if stated_split(file) in LABELLED and not os.path.getsize(file.path):
            raise RcnnError(f"{file.path} is empty. Export it again, or remove it.")
    documents = {file: found for file in candidates if (found := read_document(file.path))}
    # A test file without annotations has them withheld, and is no list of empty images.
    documents = {f: d for f, d in documents.items() if d.rows or stated_split(f) in LABELLED}
    if not documents:
        return Reading([])
    index = ImageIndex(files)
    entries: dict[File, Entry] = {}
    splits = defaultdict(list)
    for file in sorted(documents, key=lambda file: SCORED_LAST.get(stated_split(file), 0)):
        for entry in _entries(file, documents[file], index):
            image = entry.named_by or file
            earlier = entries.get(image, entry)
            entries[image] = entry if _are_alike(earlier, entry) else _disputed(earlier, entry)
            if split := stated_split(file):
                splits[split].append(image)
    return Reading([entries[image] for image in sorted(entries)], splits)


def write(root: Path, annotations: Mapping[str, Annotation]) -> None:
    """Write all the annotations to `annotations/instances_default.json` under `root`."""
    (root / "annotations").mkdir(parents=True, exist_ok=True)
    (root / "annotations" / "instances_default.json").write_text(to_json(annotations))


def _entries(file: File, document: Document, index: ImageIndex) -> Iterator[Entry]:
    """Yield an entry for each of a file's images, and for each id that only annotations have."""
    places, owners = defaultdict(list), dict[str, str]()
    for place, row in enumerate(document.rows):
        places[row.image].append(place)
    numbers = {name: int(n) for n, name in document.names.items() if n.isdecimal()}
    found = index.find_all([image["file_name"] for image in document.images], file)
    lacks_all = len(found) > 1 and not any(found)
    for image, rivals in zip(document.images, found, strict=True):
        name, image_id, fault = image["file_name"], key(image["id"]), ""
        if (owner := owners.setdefault(image_id, name)) != name:
            raise RcnnError(f"{file.path} gives {owner} and {name} the id {image_id}. Correct one.")
        if len(rivals) > 1:
            fault = f"{name} could be {rivals[0].path} or {rivals[1].path}. Remove or rename one."
        elif not rivals:
            fault = f"image {image_id}, {name}, is missing. Add it, or remove its entry."
        if lacks_all:
            fault = f"none of its {len(found):,} images is in the folder. Add them, or remove it."
        rows = [document.rows[place] for place in places[image_id]]
        meaning = (
            image.get("width"),
            image.get("height"),
            [(document.names.get(row.category), *row[2:-1]) for row in rows],
        )
        *folders, last = path_parts(name)
        absent = File((*file.folders, *folders), without_image_suffix(last), f"{file.path}/{name}")
        yield Entry(
            Pair(file, None if fault else rivals[0], fault and f"{file.path}: {fault}"),
            partial(_annotation, file.path, document, image, places[image_id]),
            digest=hashlib.sha256(ascii(meaning).encode()).hexdigest()[:32],
            named_by=absent if fault else rivals[0],
            coco_id=image["id"] if isinstance(image["id"], int | str) else image_id,
            class_numbers=numbers,
        )
    for image_id in sorted(places.keys() - owners.keys()):
        where = _place(file.path, document.rows[first := places[image_id][0]], first)
        fault = f"{where}: no image has the id {image_id}. Add its entry, or delete this."
        absent = File(file.folders, f"{file.stem} {image_id}", file.path)
        yield Entry(Pair(file, None, fault), Annotation, digest=image_id, named_by=absent)


def _are_alike(one: Entry, other: Entry) -> bool:
    """Tell whether two entries for an image have the same objects, in whatever order."""

    def shapes(found: Annotation) -> list[set[tuple[str, Corners]]]:
        return [{(each.name, each.box) for each in kind} for kind in (found.objects, found.crowds)]

    return one.digest == other.digest or shapes(one.read()) == shapes(other.read())


def _disputed(one: Entry, other: Entry) -> Entry:
    assert one.named_by
    paths = " and ".join(dict.fromkeys(each.pair.annotation.path for each in (one, other)))
    fault = f"{paths}: {one.named_by.path} is listed twice, with different labels. Remove one."
    return one._replace(pair=one.pair._replace(image=None, fault=fault), digest=fault)


def _annotation(
    path: str, document: Document, image: dict[str, Any], places: list[int]
) -> Annotation:
    refuse_too_many_objects(len(places), f"{path}, image {image['id']},")
    objects, crowds, faults = list[Object](), list[tuple[int, Object]](), []
    for number in places:
        place = _place(path, row := document.rows[number], number)
        if not (name := document.names.get(row.category)):
            faults.append(f"{place}: category {row.category} has no name. Add it, or correct this.")
        elif isinstance(row.box, str):
            faults.append(f"{place}: {row.box}. Correct or delete it.")
        else:
            each = Object(name, row.box, False, False, row.encloses, place, row.box, row.area)
            if row.is_crowd:
                crowds.append((len(objects), each))
            else:
                objects.append(each)
    try:
        height, width = (float(image.get(side) or 0) for side in ("height", "width"))
    except (TypeError, ValueError) as error:
        raise RcnnError(
            f"{path}, image {image['id']}: its size is no number. Correct it."
        ) from error
    image_hw = (height, width) if min(height, width) > 0 else None
    found = Annotation(tuple(objects), image_hw, image["file_name"], tuple(faults))
    return found._replace(
        crowds=tuple(each for _, each in crowds), crowd_places=tuple(n for n, _ in crowds)
    )


def _place(path: str, row: Row, number: int) -> str:
    """Name an annotation by its place in the file too, since ids are often repeated."""
    return f"{path}, annotation {number + 1} (id {row.id}, image {row.image})"
