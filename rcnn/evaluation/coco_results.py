"""COCO's results file: one JSON list of all detections."""

import json
import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rcnn.data.coco_ids import CocoIds
from rcnn.data.files import path_parts, without_image_suffix
from rcnn.data.formats.coco.document import key, read_json
from rcnn.data.sample import Sample
from rcnn.errors import RcnnError
from rcnn.evaluation.result_files import ClassResults
from rcnn.ops.boxes import sides
from rcnn.text import class_name, some_of


def write_coco_results(path: Path, results: Mapping[str, ClassResults], ids: CocoIds) -> None:
    """Write a line for each detection. Its `category_name` is an extra that COCO's tools ignore."""
    images = {ours: json.dumps(theirs) for ours, theirs in ids.images.items()}

    def lines(name: str, found: ClassResults) -> Iterator[str]:
        category = f'"category_id": {ids.categories[name]}, "category_name": {json.dumps(name)}'
        bboxes = np.hstack([found.boxes[:, :2], sides(found.boxes)]).round(2).tolist()
        for image, bbox, score in zip(found.ids, bboxes, found.scores.tolist(), strict=True):
            yield f'{{"image_id": {images[image]}, {category}, "bbox": {bbox}, "score": {score}}}'

    rows = (line for each in results.items() for line in lines(*each))
    path.write_text("[" + ",\n".join(rows) + "]\n")


def read_coco_results(
    path: Path, ids: CocoIds, dataset: Sequence[Sample], final: Mapping[str, str]
) -> tuple[dict[str, ClassResults], int]:
    """Return the results by class, and the count of detections in images outside the split.

    `dataset` has the images of all splits, and `final` the new names of renamed classes.
    """
    rows = read_json(str(path))
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        raise RcnnError(f"{path} is not a list of detections, as a COCO results file is.")
    field, images = _image_names(rows, ids, dataset)
    by_category: dict[Any, list[tuple[str, Any]]] = defaultdict(list)
    for number, row in enumerate(rows, 1):
        try:
            score, x, y, width, height = map(float, (row["score"], *row["bbox"]))
            if not math.isfinite(sum(values := (score, x, y, x + width, y + height))):
                raise ValueError
            if min(width, height) < 0:
                raise RcnnError(
                    f"{path}, detection {number}: its size is negative: {width:g}×{height:g}. "
                    "Write each bbox as x, y, width and height."
                )
            if image := images[key(row[field])]:
                name = row.get("category_name")
                by_category[str(name) if name else int(row["category_id"])].append((image, values))
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            raise RcnnError(
                f"{path}, detection {number}: it needs an image_id, a category_id, a score and a "
                "bbox of four numbers. Correct it."
            ) from error
    if rows and not by_category:
        raise RcnnError(
            f"No image_id in {path}, such as {rows[0][field]!r}, is one of the split's, such "
            f"as {next(iter(ids.images.values()), None)!r}. Check --test-split."
        )
    if rows and all(max(values[1:]) <= 1 for own in by_category.values() for _, values in own):
        raise RcnnError(f"The boxes in {path} are in 0–1 units. Multiply them into pixels.")
    numbers = [each for each in by_category if isinstance(each, int)]
    names = _names(path, numbers, ids, any(sample.coco_id is not None for sample in dataset))
    found: dict[str, list[tuple[str, Any]]] = defaultdict(list)
    for category, own in by_category.items():
        name = names.get(category) or class_name(category)
        found[final.get(name, name)] += own
    results = {}
    for name in found:
        table = np.array([values for _, values in found[name]], float).reshape(-1, 5)
        results[name] = ClassResults([image for image, _ in found[name]], table[:, 0], table[:, 1:])
    return dict(sorted(results.items())), len(rows) - sum(map(len, by_category.values()))


def _image_names(
    rows: list[dict[str, Any]], ids: CocoIds, dataset: Sequence[Sample]
) -> tuple[str, dict[str, str | None]]:
    """Return the field that names a row's image, and our id for each value if it is in the split.

    A file has COCO's ids, or else files' stems as Ultralytics writes them. The two may both be
    numbers, so the way that explains more of the file is taken for all of it.
    """
    by_id = {key(s.coco_id): None for s in dataset} | {key(v): k for k, v in ids.images.items()}
    by_stem: dict[str, str | None] = {_stem(sample.id): None for sample in dataset}
    by_stem |= {_stem(ours): ours for ours in ids.images}
    has_stems = len({*map(_stem, ids.images)}) == len(ids.images)
    is_named = has_stems and all("file_name" in row for row in rows)
    field = "file_name" if is_named else "image_id"
    values = {key(row.get(field)) for row in rows}
    known_stems = sum(_stem(value) in by_stem for value in values)
    if is_named or (has_stems and known_stems > len(values & by_id.keys())):
        return field, {value: by_stem.get(_stem(value)) for value in values}
    return field, {value: by_id.get(value) for value in values}


def _stem(name: str) -> str:
    stem = without_image_suffix(path_parts(name)[-1])
    return stem.lstrip("0") if stem.isdecimal() else stem


def _names(path: Path, used: Collection[int], ids: CocoIds, are_own: bool) -> dict[Any, str]:
    """Return the class of each category id. Without COCO labels, those may count from 0 or 1."""
    shifts = (0,) if are_own or not used else (0, 1)
    ways = [{number - shift: name for name, number in ids.categories.items()} for shift in shifts]
    if len(fitting := [names for names in ways if names.keys() >= {*used}]) == 1:
        return fitting[0]
    if fitting:
        raise RcnnError(
            f"The category ids in {path} could count from 0 or from 1. Give each detection a "
            '"category_name".'
        )
    known = some_of([f"{number} {name}" for number, name in sorted(ways[0].items())])
    raise RcnnError(
        f"{path} has the category id {max({*used} - ways[0].keys())}, but the dataset's are "
        f'{known}. Renumber them, or give each detection a "category_name".'
    )
