"""Dividing a grid of cells into overlapping tiles, so that no piece of work grows with an image."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from rcnn.runtime.loops import for_each
from rcnn.runtime.tracing import Tensors

Cells = tuple[int, int, int, int]  # a rectangle as (x1, y1, x2, y2)


class Tile(NamedTuple):
    """The tiles' cores cover the grid exactly once. The margins only give them context."""

    core: Cells
    whole: Cells  # the core with its margin, cut to the grid


def over_tiles(
    function: Callable[[Tile], Tensors],
    grid_hw: tuple[int, ...],
    side_and_margin: tuple[int, int],
    axes: tuple[int, int] = (0, 0),
) -> Tensors:
    """Divide the grid evenly into cores of at most `side` squared cells, and work on each tile.

    The results of a row's tiles are joined along the second of the `axes`, and then the rows along
    the first.
    """
    (side, margin), lengths = side_and_margin, torch.tensor(grid_hw)
    counts = torch.where(lengths.prod() > side**2, (lengths + side - 1) // side, 1)
    rows, columns = (_spans(lengths[axis], counts[axis], margin) for axis in range(2))

    def tile(row: Tensor, column: Tensor) -> Tensors:
        edges = torch.stack([column, row], 1).flatten().tolist()
        return function(Tile(tuple(edges[:4]), tuple(edges[4:])))

    return for_each(lambda row: for_each(lambda c: tile(row, c), columns, axes[1]), rows, axes[0])


def slices(cells: Cells, per_cell: int = 1) -> tuple[slice, slice]:
    """Return the index of those cells in an array that has `per_cell` rows for each row of them."""
    left, top, right, bottom = (each * per_cell for each in cells)
    return slice(top, bottom), slice(left, right)


def _spans(length: Tensor, count: Tensor, margin: int) -> Tensor:
    """Return a row for each span: where its core starts and stops, and where its margins do."""
    numbers = torch.arange(count.item())
    starts, stops = length * numbers // count, length * (numbers + 1) // count
    whole = (starts - margin).clamp(0), (stops + margin).minimum(length)
    return torch.stack([starts, stops, *whole], 1)
