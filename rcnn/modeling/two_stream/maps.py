"""An image's semantic and fine maps, as they are stored."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

from rcnn.arrays import Values, constant, library_of
from rcnn.ops.boxes import mirror, scaled, sides

STRIDES = 4, 8, 16  # of the fine maps
CELL = STRIDES[-1]  # Windows are cut on this grid, to which the semantic map is resampled.

# An image that is longer than `WHOLE_SIDE` gets a coarser scale too, for its large objects.
WHOLE_SIDE, SCALE_STEP = 768, 4
# A scale takes the objects whose longer side lies between these, so neighbours overlap.
LEAST_SIDE, MOST_SIDE = 96, 512


class Quantised(NamedTuple):
    """A map in 8-bit integers, with a step for each channel."""

    values: Any  # (H, W, C) int8, as an array or a tensor, which may be mapped from a file
    steps: Any  # (C,) float32

    def floats(self, index: tuple[Any, ...] = ()) -> Any:
        """Return a part of a map in tensors, as float32."""
        return self.values[index].float().mul_(self.steps)


def in_pairs(parts: Sequence[Any]) -> list[Quantised]:
    """Group a network's flat list, in which each map's steps follow its values."""
    return list(map(Quantised, parts[::2], parts[1::2]))


def has_side_within(boxes: Values, limits: Values) -> Values:  # noqa: UP047
    """Return a mask of the (N, 4) boxes whose longer side lies between the two `limits`."""
    longer = library_of(boxes).amax(sides(boxes), 1)
    return (longer >= limits[0]) & (longer <= limits[1])


class View(NamedTuple):
    """The fine maps of an image at one scale, or of its mirror image. Scale 0 is the finest."""

    maps: Sequence[Quantised]  # at the `STRIDES`
    scale: int
    is_mirrored: bool

    @property
    def grid_hw(self) -> tuple[int, int]:
        height, width, _ = self.maps[-1].values.shape
        return height, width

    @property
    def input_hw(self) -> tuple[int, int]:
        return self.grid_hw[0] * CELL, self.grid_hw[1] * CELL

    def side_limits(self, like: Values) -> Values:
        """Return the least and the most, in its own pixels, for its objects' longer sides."""
        limits = constant([LEAST_SIDE * min(self.scale, 1), MOST_SIDE], like)
        lengths, unlimited = constant(self.input_hw, like), constant([0, math.inf], like)
        return limits + library_of(like).where((lengths > WHOLE_SIDE).any(), 0, unlimited)

    def takes(self, boxes: Values) -> Values:
        """Return a mask of the (N, 4) boxes, in its own pixels, whose size suits its scale."""
        return has_side_within(boxes, self.side_limits(boxes))

    def placed(self, boxes: Values, image_hw: tuple[int, ...]) -> Values:
        """Take (N, 4) boxes from the photo's pixels to its own."""
        resized = scaled(boxes, image_hw, self.input_hw)
        return mirror(resized, self.input_hw[1]) if self.is_mirrored else resized


class TwoStreamMaps(NamedTuple):
    """An image's one semantic map and its views, all of which cover the image exactly."""

    image_hw: tuple[int, ...]
    semantic: Quantised | None  # With `fine.trains`, each view's coarsest map serves for it.
    views: Sequence[View]

    def with_views(self, more: Sequence[View]) -> Self:
        return self._replace(views=[*self.views, *more])
