"""An image's semantic and fine maps as they are stored, and the windows that are cut from them."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from rcnn.arrays import Array, Boxes
from rcnn.ops.boxes import mirror, scaled, sides
from rcnn.ops.tiles import Cells, slices

STRIDES = 4, 8, 16  # of the fine maps
CELL = STRIDES[-1]  # Windows are cut on this grid, to which the semantic map is resampled.

# An image that is longer than `WHOLE_SIDE` gets a coarser scale too, for its large objects.
WHOLE_SIDE, SCALE_STEP = 768, 4
# A scale takes the objects whose longer side lies between these, so neighbours overlap.
LEAST_SIDE, MOST_SIDE = 96, 512


class Quantised(NamedTuple):
    """A map in 8-bit integers, with a step for each channel."""

    values: Array  # (H, W, C) int8, which may be mapped from a file
    steps: Array  # (C,) float32

    def floats(self, index: tuple[slice | Array, ...] = ()) -> Array:
        return self.values[index] * self.steps


class View(NamedTuple):
    """The fine maps of an image at one scale, or of its mirror image. Scale 0 is the finest."""

    maps: Sequence[Quantised]  # at the `STRIDES`
    scale: int
    is_mirrored: bool

    @property
    def grid_hw(self) -> tuple[int, int]:
        return self.maps[-1].values.shape[:2]

    @property
    def input_hw(self) -> tuple[int, int]:
        return self.grid_hw[0] * CELL, self.grid_hw[1] * CELL

    @property
    def longest_side(self) -> float:
        """The longest side, in its own pixels, of an object that it is to find."""
        return math.inf if max(self.input_hw) <= WHOLE_SIDE else MOST_SIDE

    def takes(self, boxes: Boxes) -> Array:
        """Return a mask of the (N, 4) boxes, in its own pixels, whose size suits its scale."""
        longer = sides(boxes).max(1)
        return (longer >= (LEAST_SIDE if self.scale else 0)) & (longer <= self.longest_side)

    def placed(self, boxes: Boxes, image_hw: tuple[int, ...]) -> Boxes:
        """Take (N, 4) boxes from the photo's pixels to its own."""
        resized = scaled(boxes, image_hw, self.input_hw)
        return mirror(resized, self.input_hw[1]) if self.is_mirrored else resized


class Window(NamedTuple):
    """A rectangle of a view, as (H, W, C) float32 maps."""

    semantic: Array  # at a stride of `CELL`
    fine: Sequence[Array]


class TwoStreamMaps(NamedTuple):
    """An image's one semantic map and its views, all of which cover the image exactly."""

    image_hw: tuple[int, ...]
    semantic: Quantised
    views: Sequence[View]

    def with_views(self, more: Sequence[View]) -> Self:
        return self._replace(views=[*self.views, *more])

    def window(self, view: View, cells: Cells) -> Window:
        """Cut out those cells. For a mirrored view, the semantic map itself is mirrored."""
        values = self.semantic.values[:, :: -1 if view.is_mirrored else 1]
        rows, down = _resampling(range(*cells[1::2]), view.grid_hw[0], values.shape[0])
        columns, across = _resampling(range(*cells[::2]), view.grid_hw[1], values.shape[1])
        semantic = across @ np.tensordot(down, values[rows, columns] * self.semantic.steps, 1)
        by_stride = zip(view.maps, STRIDES, strict=True)
        return Window(semantic, [m.floats(slices(cells, CELL // s)) for m, s in by_stride])


def _resampling(wanted: range, new_length: int, old_length: int) -> tuple[slice, Array]:
    """Return the old cells that the `wanted` new ones need, and their weights for each new one.

    The filter is bilinear, and is widened where the map shrinks.
    """
    ratio = old_length / new_length
    centres, reach = (np.array(wanted, np.float32) + 0.5) * ratio - 0.5, max(ratio, 1)
    start, stop = max(int(centres[0] - reach), 0), min(int(centres[-1] + reach) + 1, old_length)
    distances = abs(centres[:, None] - np.arange(start, stop, dtype=np.float32))
    weights = (1 - distances / reach).clip(0)
    return slice(start, stop), weights / weights.sum(1, keepdims=True)
