"""An image's semantic and fine maps, as they are stored."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from rcnn.arrays import Values, library_of
from rcnn.ops.boxes import mirror, scaled, sides

STRIDES = 4, 8, 16  # of the fine maps
CELL = STRIDES[-1]  # Windows are cut on this grid, to which the semantic map is resampled.

# An image that is longer than `WHOLE_SIDE` gets a coarser scale too, for its large objects.
WHOLE_SIDE, SCALE_STEP = 768, 4
# A scale takes the objects whose longer side lies between these, so neighbours overlap.
LEAST_SIDE, MOST_SIDE = 96, 512


class Quantised(NamedTuple):
    """A map in 8-bit integers, with a step for each channel."""

    values: Tensor  # (H, W, C) int8, which may be mapped from a file
    steps: Tensor  # (C,) float32

    def floats(self, index: tuple[Any, ...] = ()) -> Tensor:
        return self.values[index].float().mul_(self.steps)

    def to(self, device: torch.device | str) -> "Quantised":
        return Quantised(self.values.to(device), self.steps.to(device))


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

    @property
    def longest_side(self) -> float:
        """The longest side, in its own pixels, of an object that it is to find."""
        return math.inf if max(self.input_hw) <= WHOLE_SIDE else MOST_SIDE

    def takes(self, boxes: Values) -> Values:
        """Return a mask of the (N, 4) boxes, in its own pixels, whose size suits its scale."""
        longer = library_of(boxes).amax(sides(boxes), 1)
        return (longer >= (LEAST_SIDE if self.scale else 0)) & (longer <= self.longest_side)

    def placed(self, boxes: Values, image_hw: tuple[int, ...]) -> Values:
        """Take (N, 4) boxes from the photo's pixels to its own."""
        resized = scaled(boxes, image_hw, self.input_hw)
        return mirror(resized, self.input_hw[1]) if self.is_mirrored else resized

    def to(self, device: torch.device | str) -> Self:
        return self._replace(maps=[each.to(device) for each in self.maps])


class TwoStreamMaps(NamedTuple):
    """An image's one semantic map and its views, all of which cover the image exactly."""

    image_hw: tuple[int, ...]
    semantic: Quantised
    views: Sequence[View]

    def with_views(self, more: Sequence[View]) -> Self:
        return self._replace(views=[*self.views, *more])

    def to(self, device: torch.device | str) -> Self:
        views = [each.to(device) for each in self.views]
        return self._replace(semantic=self.semantic.to(device), views=views)
