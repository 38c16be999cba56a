"""Dividing a grid of cells into overlapping tiles, so that no piece of work grows with an image."""

import math
from itertools import pairwise, product
from typing import NamedTuple

Cells = tuple[int, int, int, int]  # a rectangle as (x1, y1, x2, y2)


class Tile(NamedTuple):
    """The tiles' cores cover the grid exactly once. The margins only give them context."""

    core: Cells
    whole: Cells  # the core with its margin, cut to the grid


def tiles(grid_hw: tuple[int, ...], side: int, margin: int) -> list[Tile]:
    """Divide the grid evenly into cores of at most `side` squared cells, in reading order."""
    height, width = grid_hw
    if height * width <= side**2:
        return [Tile((0, 0, width, height), (0, 0, width, height))]
    found = []
    for (top, bottom), (left, right) in product(_spans(height, side), _spans(width, side)):
        start = max(left - margin, 0), max(top - margin, 0)
        stop = min(right + margin, width), min(bottom + margin, height)
        found.append(Tile((left, top, right, bottom), (*start, *stop)))
    return found


def slices(cells: Cells, per_cell: int = 1) -> tuple[slice, slice]:
    """Return the index of those cells in an array that has `per_cell` rows for each row of them."""
    left, top, right, bottom = (each * per_cell for each in cells)
    return slice(top, bottom), slice(left, right)


def _spans(length: int, longest: int) -> list[tuple[int, int]]:
    count = math.ceil(length / longest)
    return list(pairwise(length * n // count for n in range(count + 1)))
