"""The windows that are cut from an image's maps, so that no piece of work grows with the image."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor

from rcnn.arrays import Values, constant, library_of
from rcnn.modeling.layers import normalised_cells
from rcnn.modeling.two_stream.maps import (
    CELL,
    MOST_SIDE,
    STRIDES,
    TwoStreamMaps,
    View,
    has_side_within,
)
from rcnn.ops.boxes import centres, clip, scaled
from rcnn.ops.padding import padded
from rcnn.ops.tiles import Tile, slices

# In detection, a window answers for the boxes that are centred in its core, and its margin holds
# the largest of them whole. So no object is cut by a seam. Both are in cells.
CORE_AND_MARGIN = 96, MOST_SIDE // 2 // CELL + 4


class Window(NamedTuple):
    """A rectangle of one view of an image."""

    maps: TwoStreamMaps
    view: View
    tile: Tile

    @property
    def input_hw(self) -> tuple[int, int]:
        left, top, right, bottom = self.tile.whole
        return (bottom - top) * CELL, (right - left) * CELL

    def semantic(self) -> Tensor:
        """Return its (H, W, C) semantic map, at a stride of `CELL` and mirrored if its view is."""
        stored, (left, top, right, bottom) = self.maps.semantic, self.tile.whole
        if stored is None:
            return normalised_cells(self.view.maps[-1].floats(slices(self.tile.whole)))
        (height, width), (old_height, old_width, _) = self.view.grid_hw, stored.values.shape
        if self.view.is_mirrored:
            left, right = width - right, width - left
        rows, down = _resampling(top, bottom, height, old_height, stored.steps.device)
        columns, across = _resampling(left, right, width, old_width, stored.steps.device)
        across = across.flip(0) if self.view.is_mirrored else across
        return across @ torch.einsum("ij,jkc->ikc", down, stored.floats((rows, columns)))

    def fine(self) -> list[Tensor]:
        """Return its (H, W, C) maps at the `STRIDES`."""
        by_stride = zip(self.view.maps, STRIDES, strict=True)
        return [m.floats(slices(self.tile.whole, CELL // stride)) for m, stride in by_stride]

    def from_photo(self, boxes: Values) -> Values:
        return self.view.placed(boxes, self.maps.image_hw) - self._origin(boxes)

    def to_photo(self, boxes: Values) -> Values:
        image_hw = self.maps.image_hw
        return clip(scaled(boxes + self._origin(boxes), self.view.input_hw, image_hw), image_hw)

    def duty(self, like: Values) -> Values:
        """Return its core in its own pixels, and then its view's `side_limits`."""
        core = constant(self.tile.core, like) * CELL - self._origin(like)
        return library_of(like).concatenate([core, self.view.side_limits(like)])

    def _origin(self, like: Values) -> Values:
        return constant(self.tile.whole[:2] * 2, like) * CELL


def answers_for(boxes: Values, duty: Values) -> Values:  # noqa: UP047
    """Return a mask of the boxes, in a window's pixels, that suit its scale and its core.

    Neighbouring cores overlap by a cell, or two windows could each leave a box to the other.
    """
    middles = centres(boxes)
    is_inside = (middles > duty[:2] - CELL / 2) & (middles < duty[2:4] + CELL / 2)
    return has_side_within(boxes, duty[4:]) & is_inside.all(1)


class Windows(NamedTuple):
    """A batch of windows as (B, H, W, C) maps, which are padded at the right and the bottom."""

    semantic: Tensor
    fine: Sequence[Tensor]
    sizes: Tensor  # (B, 2) each window's own width and height in pixels

    @classmethod
    def of(cls, windows: Sequence[Window]) -> Self:
        semantic = padded([each.semantic() for each in windows])
        fine = [padded(maps) for maps in zip(*(each.fine() for each in windows), strict=True)]
        return cls(semantic, fine, semantic.new_tensor([each.input_hw[::-1] for each in windows]))

    def to(self, device: torch.device) -> "Windows":
        fine = [each.to(device) for each in self.fine]
        return Windows(self.semantic.to(device), fine, self.sizes.to(device))


def _resampling(
    start: int, stop: int, new_length: int, old_length: int, device: torch.device
) -> tuple[slice, Tensor]:
    """Return the old cells that a span of new ones needs, and their weights for each new one.

    The filter is bilinear, and is widened where the map shrinks.
    """
    spare = old_length // new_length + 1
    first = max(start * old_length // new_length - spare, 0)
    last = min(stop * old_length // new_length + spare + 1, old_length)
    ratio = torch.tensor(old_length, device=device) / new_length
    reach = ratio.clamp(1)
    spots = (torch.arange(start, stop, device=device) + 0.5) * ratio - 0.5
    weights = (1 - (spots[:, None] - torch.arange(first, last, device=device)).abs() / reach).relu()
    return slice(first, last), weights / weights.sum(1, keepdim=True)
