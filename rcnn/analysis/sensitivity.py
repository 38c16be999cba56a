"""Hoiem's normalised AP, which lets subsets of the objects be compared however large they are."""

from collections import defaultdict
from collections.abc import Mapping
from statistics import fmean

import numpy as np

from rcnn.arrays import Array
from rcnn.boxes import sides
from rcnn.scoring import HIT, MISS, Judged

OBJECTS_PER_IMAGE = 0.15  # every subset counts as if it had this many
CUTS = 10, 30, 70, 90  # percentiles within a class
MIN_OBJECTS = 5
SUBSETS = {
    "Size": ("XS", "S", "M", "L", "XL"),
    "Shape": ("very tall", "tall", "usual", "wide", "very wide"),
    "Truncation": ("whole", "truncated"),
}


def normalised_ap(judged: Judged, chosen: Array, images: int, min_overlap: float) -> float:
    """Over the objects in the mask `chosen`. Hits on the others are ignored."""
    verdicts = judged.verdicts(min_overlap)
    hits = np.flatnonzero(verdicts == HIT)
    hits = hits[chosen[judged.nearest[hits]]]
    found = np.arange(1, len(hits) + 1) / chosen.sum() * OBJECTS_PER_IMAGE * images
    precision = found / (found + np.cumsum(verdicts == MISS)[hits])
    return float(np.maximum.accumulate(precision[::-1]).sum() / chosen.sum())


def sensitivity(
    judged: Mapping[str, Judged], truncated: Mapping[str, Array], images: int, min_overlap: float
) -> dict[str, dict[str, float]]:
    """Each subset's normalised AP, averaged over the classes.

    So that subsets differ in nothing else, a class counts towards a trait only if it has enough
    objects in every subset of it; and a trait for which no class has is left out.
    """
    values: dict[str, list[list[float]]] = defaultdict(list)
    for name, each in judged.items():
        counted, (width, height) = ~each.objects.difficult, sides(each.objects.boxes).T
        if not counted.any():
            continue
        traits = (
            _ranks(width * height, counted),
            _ranks(width / height.clip(1), counted),
            truncated[name],
        )
        for (trait, subsets), places in zip(SUBSETS.items(), traits, strict=True):
            masks = [counted & (places == number) for number in range(len(subsets))]
            if all(mask.sum() >= MIN_OBJECTS for mask in masks):
                values[trait].append([normalised_ap(each, m, images, min_overlap) for m in masks])
    return {
        trait: dict(zip(subsets, map(fmean, zip(*values[trait], strict=True)), strict=True))
        for trait, subsets in SUBSETS.items()
        if trait in values
    }


def _ranks(values: Array, counted: Array) -> Array:
    return np.searchsorted(np.percentile(values[counted], CUTS), values)
