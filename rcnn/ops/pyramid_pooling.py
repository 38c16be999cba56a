"""Pooling boxes from a feature map: SPPnet's pyramid of maxima, or averages over a grid.

Maps are (H, W, C) float32. A pooled vector is ordered by bin, and by channel within a bin.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from rcnn.arrays import Array, Boxes
from rcnn.runtime.jit import compiled_on_demand


def map_windows(boxes: Boxes, stride: float, offset: float, map_hw: tuple[int, ...]) -> Array:
    """Return the window of map cells whose centres lie strictly inside each box.

    This is SPPnet's rule (its appendix A). The boxes are in pixels of the network's input, where
    cell i is centred on `stride × i + offset`. The windows are (N, 4) integer cell indices, with
    the right and bottom ends excluded.
    """
    first = np.floor((boxes[:, :2] - offset) / stride) + 1
    last = np.ceil((boxes[:, 2:] - 1 - offset) / stride) - 1
    middle = np.floor((first + last) / 2)  # A box too thin to hold a centre takes this cell.
    window = np.hstack([np.where(first > last, middle, edge) for edge in (first, last)])
    return window.clip(0, np.tile(map_hw[1::-1], 2) - 1).astype(np.int64) + [0, 0, 1, 1]


def max_pyramid(feature_map: Array, windows: Array, grids: Sequence[int]) -> Array:
    """Max-pool (N, 4) windows from `map_windows` on each grid, and return (N, bins, C) values.

    Bin i of n over L cells runs from ⌊iL/n⌋ up to, but not including, ⌈(i + 1)L/n⌉.
    """
    bins = np.array([(x, y, n) for n in grids for y in range(n) for x in range(n)])
    origin, length = windows[:, None, :2], windows[:, None, 2:] - windows[:, None, :2]
    starts = origin + bins[:, :2] * length // bins[:, 2:]
    stops = origin - (-(bins[:, :2] + 1) * length // bins[:, 2:])
    return _maxima(feature_map, np.concatenate([starts, stops], axis=2))


@compiled_on_demand
def _maxima(feature_map: Array, bins: Array) -> Array:
    pooled = np.empty((*bins.shape[:2], feature_map.shape[2]), np.float32)
    for box in range(len(bins)):
        for number, (x1, y1, x2, y2) in enumerate(bins[box]):
            best = pooled[box, number]
            best[:] = feature_map[y1, x1]
            for y in range(y1, y2):
                for x in range(x1, x2):
                    values = feature_map[y, x]
                    for c in range(len(best)):
                        best[c] = max(best[c], values[c])
    return pooled


def bin_edges(grid: int, context: float) -> list[float]:
    """Return the edges of `grid` bins along a side of length 1.

    With `context`, one more bin of that length lies beyond each end. Along both axes, those bins
    make a ring round the box.
    """
    edges = np.linspace(0, 1, grid + 1).tolist()
    return [-context, *edges, 1 + context] if context else edges


def grid_cells(grids: Sequence[int], context: float) -> Array:
    """Return the (G, 4) bins of all the grids, as boxes within a box of side 1.

    Only the first grid has the context ring.
    """
    cells = []
    for level, count in enumerate(grids):
        spans = list(pairwise(bin_edges(count, 0 if level else context)))
        cells += [(x1, y1, x2, y2) for y1, y2 in spans for x1, x2 in spans]
    return np.array(cells, np.float32)


def average_cells(feature_map: Array, boxes: Boxes, cells: Array) -> Array:
    """Return the (N, G, C) exact means of the map over each box's bins.

    The (N, 4) boxes are in map cells, and `cells` holds the G bins from `grid_cells`. Beyond its
    edge the map counts as zero.
    """
    return _averages(_integral(feature_map[:, :, None]), boxes, cells, len(cells))


def project_averages(feature_map: Array, boxes: Boxes, cells: Array, weights: Array) -> Array:
    """Return the (N, M) product of the flattened `average_cells` and (G × C, M) `weights`.

    Averaging is linear, so the map goes through the weights first and only M channels are pooled.
    No box's feature vector is ever built.
    """
    height, width, channels = feature_map.shape
    by_cell = weights.reshape(len(cells), channels, -1).transpose(1, 0, 2).reshape(channels, -1)
    projected = (feature_map.reshape(-1, channels) @ by_cell).reshape(height, width, len(cells), -1)
    return _averages(_integral(projected), boxes, cells, 1)[:, 0]


@compiled_on_demand
def _integral(values: Array) -> Array:
    """Return the (P, H + 1, W + 1, M) integral images of the P planes of (H, W, P, M) `values`."""
    height, width, planes, depth = values.shape
    sums = np.zeros((planes, height + 1, width + 1, depth), np.float32)
    along = np.empty((planes, depth), np.float32)
    for y in range(height):
        along[:] = 0
        for x in range(width):
            for p in range(planes):
                for m in range(depth):
                    along[p, m] += values[y, x, p, m]
                    sums[p, y + 1, x + 1, m] = sums[p, y, x + 1, m] + along[p, m]
    return sums


@compiled_on_demand
def _averages(sums: Array, boxes: Array, cells: Array, outputs: int) -> Array:
    """Return the (N, outputs, M) means over each box's bins, from integral images.

    Bin g reads plane g and adds to output g. If there is only one plane or one output, all the bins
    share it.
    """

    def between(position: np.float32, length: int) -> tuple[np.uint32, np.float32]:
        inside = min(max(position, np.float32(0)), np.float32(length))
        before = min(int(inside), length - 1)
        return np.uint32(before), inside - np.float32(before)

    planes, rows, columns, depth = sums.shape
    pooled = np.zeros((len(boxes), outputs, depth), np.float32)
    one = np.float32(1)
    for g in range(len(cells)):
        plane, output = sums[g % planes], g % outputs
        left, top, right, bottom = cells[g]
        for n in range(len(boxes)):
            x1, y1 = boxes[n, 0], boxes[n, 1]
            width, height = boxes[n, 2] - x1, boxes[n, 3] - y1
            share = one / (width * (right - left) * height * (bottom - top))
            for v, sign_v in ((top, -share), (bottom, share)):
                y, fy = between(y1 + v * height, rows - 1)
                for u, sign in ((left, -sign_v), (right, sign_v)):
                    # Between its corners an integral image is exactly bilinear.
                    x, fx = between(x1 + u * width, columns - 1)
                    upper, lower = sign * (one - fy), sign * fy
                    x_next, y_next = np.uint32(x + 1), np.uint32(y + 1)
                    for m in range(depth):
                        pooled[n, output, m] += upper * (
                            (one - fx) * plane[y, x, m] + fx * plane[y, x_next, m]
                        ) + lower * (
                            (one - fx) * plane[y_next, x, m] + fx * plane[y_next, x_next, m]
                        )
    return pooled
