"""The regions of selective search with their pixels, at a few numbers each.

Laid over one another, the starting segmentations cut an image into *atoms*, which no region
splits. A hierarchy can list its starting regions so that every merge joins two neighbouring runs.
Each region is then one span of that list.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import cv2
import numpy as np

from rcnn.arrays import Array, Boxes, Pixels
from rcnn.jit import compiled
from rcnn.proposals.search import grouped, listed, rank


@dataclass(frozen=True)
class Masks:
    boxes: Boxes
    spans: Array  # (N, 3): a hierarchy, the first place in its list, and the one after the last
    places: Array  # (hierarchies, atoms): where in each list an atom's starting region stands
    atoms: Array  # (H, W) numbers, at the size that the image was searched at

    def some(self, index: Array | slice) -> Self:
        return replace(self, boxes=self.boxes[index], spans=self.spans[index])

    def members(self, index: Array | slice = slice(None)) -> Array:
        """(N, atoms): which atoms those regions hold."""
        hierarchy, first, end = self.spans[index].T
        places = self.places[hierarchy]
        return (first[:, None] <= places) & (places < end[:, None])

    def totals(self, values: Array) -> Array:
        """(N, M): each region's sum of the (atoms, M) `values`."""
        return _totals(self.spans, self.places, np.ascontiguousarray(values, np.float32))

    def shared_out(self, values: Array) -> Array:
        """(atoms, M): each atom's sum of the (N, M) `values` of the regions that hold it."""
        return _shared_out(self.spans, self.places, np.ascontiguousarray(values, np.float32))

    def tally(self, labels: Array, count: int) -> Array:
        """(atoms, count): the pixels of each atom that have each label, in a map of any size."""
        pairs = resized(self.atoms, labels.shape).astype(np.int64) * count + labels
        return np.bincount(pairs.ravel(), minlength=len(self.sizes) * count).reshape(-1, count)

    @cached_property
    def sizes(self) -> Array:
        """Of the atoms."""
        return np.bincount(self.atoms.ravel())


def resized(labels: Array, new_hw: tuple[int, ...]) -> Array:
    return cv2.resize(labels, new_hw[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)


def search_masks(image: Pixels, mode: str, seed: int) -> Masks:
    """Its boxes are those of `search`, in the same order."""
    segmentations = list(grouped(image, mode))
    atoms = np.zeros(image.shape[0] * image.shape[1], np.int64)
    for labels, starts, _ in segmentations:
        keys = atoms * len(starts) + labels.ravel()
        _, first_pixels, atoms = np.unique(keys, return_index=True, return_inverse=True)
    # In reading order, so that the map compresses well.
    atoms, first_pixels = np.argsort(np.argsort(first_pixels))[atoms], np.sort(first_pixels)

    spans: list[Array] = []
    places: list[Array] = []
    for labels, starts, hierarchies in segmentations:
        for number, merges in enumerate(hierarchies):
            runs = np.insert(_runs(merges.parts), 0, len(places), axis=1)
            spans.append(runs[len(starts) * bool(number) :])  # starting regions are listed once
            places.append(runs[labels.ravel()[first_pixels], 1])
    boxes, positions = listed(segmentations)
    masks = Masks(
        boxes, np.vstack(spans), np.stack(places), atoms.reshape(image.shape[:2]).astype(np.int32)
    )
    return masks.some(rank(boxes, positions, seed))


@compiled
def _runs(parts: Array) -> Array:
    """(2R - 1, 2): each region's first place and the one after its last."""
    count = len(parts) + 1
    lengths = np.ones(2 * count - 1, np.int32)
    for merge, (a, b) in enumerate(parts):
        lengths[count + merge] = lengths[a] + lengths[b]
    firsts = np.zeros_like(lengths)
    for merge in range(count - 2, -1, -1):
        a, b = parts[merge]
        firsts[a], firsts[b] = firsts[count + merge], firsts[count + merge] + lengths[a]
    return np.stack((firsts, firsts + lengths), axis=1)


@compiled
def _totals(spans: Array, places: Array, values: Array) -> Array:
    totals = np.empty((len(spans), values.shape[1]), np.float32)
    for hierarchy, own in enumerate(places):
        before = np.zeros((own.max() + 2, values.shape[1]))
        for atom, place in enumerate(own):
            before[place + 1] += values[atom]
        for place in range(1, len(before)):
            before[place] += before[place - 1]
        for region in np.flatnonzero(spans[:, 0] == hierarchy):
            totals[region] = before[spans[region, 2]] - before[spans[region, 1]]
    return totals


@compiled
def _shared_out(spans: Array, places: Array, values: Array) -> Array:
    sums = np.zeros((places.shape[1], values.shape[1]), np.float32)
    for hierarchy, own in enumerate(places):
        at = np.zeros((own.max() + 2, values.shape[1]))
        for region in np.flatnonzero(spans[:, 0] == hierarchy):
            at[spans[region, 1]] += values[region]
            at[spans[region, 2]] -= values[region]
        for place in range(1, len(at)):
            at[place] += at[place - 1]
        for atom, place in enumerate(own):
            sums[atom] += at[place]
    return sums
