"""The split of a dataset that has none: a fifth to `val`, with near-duplicates on one side."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress

from rcnn.data.disjoint_sets import DisjointSets
from rcnn.data.sample import Sample
from rcnn.errors import RcnnError
from rcnn.runtime.parallel import thread_map, usable_cores

VAL_SHARE, LEAST_VAL_SHARE = 0.2, 0.05
# A group with more of the images than this is a fixed camera's view, and leaves too little to score
# on. It is divided by name, and the count of near-duplicates then stands beside the score.
WHOLE_DATASET = 0.9

NearDuplicates = Callable[[list[Sample]], list[list[Sample]]]
"""This function finds the groups of two or more near-duplicates among some images."""


def seeded_split(pool: list[Sample], near_duplicates: NearDuplicates) -> dict[str, list[Sample]]:
    """Divide the images into `train` and `val`, keeping each group of near-duplicates together.

    A group's split follows from a hash of its members' names, so other images never move it. Two
    exceptions keep a dataset of few groups usable: `val` has at least a twentieth of the labelled
    images where whole groups allow, and at most half.
    """
    labelled = sum(bool(sample.annotation_path) for sample in pool)
    val, taken = set[Sample](), 0
    for group in sorted(scenes(pool, near_duplicates), key=_draw):
        size = sum(bool(sample.annotation_path) for sample in group)
        is_needed = size and not taken or (size > 1 and taken < LEAST_VAL_SHARE * labelled)
        is_wanted = _draw(group) <= VAL_SHARE or is_needed
        if is_wanted and 2 * (taken + size) <= labelled:
            val.update(group)
            taken += size
    if not taken:
        return {"train": pool}
    return {"train": [s for s in pool if s not in val], "val": [s for s in pool if s in val]}


def scenes(pool: list[Sample], near_duplicates: NearDuplicates) -> list[list[Sample]]:
    """Group every image with its near-duplicates and its augmented copies, if it has any."""
    labelled = sum(bool(sample.annotation_path) for sample in pool)
    joined, members = DisjointSets[str](), defaultdict(list)
    for first, *others in near_duplicates(pool):
        if sum(bool(s.annotation_path) for s in (first, *others)) <= WHOLE_DATASET * labelled:
            for other in others:
                joined.join(_photo(first), _photo(other))
    for sample in pool:
        members[joined.root(_photo(sample))].append(sample)
    return list(members.values())


def read_near_duplicates(samples: list[Sample]) -> list[list[Sample]]:
    """Group the labelled images' near-duplicates, without a cache. Unreadable ones are skipped."""
    from rcnn.arrays import Array
    from rcnn.data.near_duplicates import group_near_duplicates, read_thumbnail

    def read(sample: Sample) -> Array | None:
        with suppress(RcnnError):
            return read_thumbnail(str(sample.image_path))
        return None

    labelled = [sample for sample in samples if sample.annotation_path and sample.image_path]
    found = zip(labelled, thread_map(read, labelled, usable_cores()), strict=True)
    thumbnails = {sample: each for sample, each in found if each is not None}
    readable = list(thumbnails)
    groups = group_near_duplicates([*thumbnails.values()], usable_cores())
    return [[readable[number] for number in group] for group in groups]


def _photo(sample: Sample) -> str:
    """Return the name of the source photo, which Roboflow's augmented copies share up to ".rf."."""
    name, marker, _ = sample.id.rpartition("/")[2].partition(".rf.")
    return name if marker else sample.id


def _draw(group: list[Sample]) -> float:
    """Hash a group to a number that is uniform in [0, 1), whatever the group's size."""
    first, *others = photos = {_photo(sample) for sample in group}
    if not others:
        return _uniform(first.rpartition("/")[2])
    return _uniform(min(photos, key=lambda photo: _uniform(f"first of {photo}")))


def _uniform(text: str) -> float:
    return int.from_bytes(hashlib.sha256(os.fsencode(text)).digest()[:6]) / 2**48
