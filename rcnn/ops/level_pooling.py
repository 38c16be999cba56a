"""RoIAlign from a feature pyramid, where each box reads the level that suits its size."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from rcnn.arrays import constant
from rcnn.runtime.tracing import Tensors, apart, is_tracing


def halvings(maps: Tensor, count: int) -> list[Tensor]:
    """Return (B, H, W, C) maps, and then their 2×2 means again and again, `count` levels in all."""
    levels = [maps.permute(0, 3, 1, 2)]
    while len(levels) < count:
        levels.append(functional.avg_pool2d(levels[-1], 2, ceil_mode=True))
    return [level.permute(0, 2, 3, 1) for level in levels]


def grid_spots(count: int, context: float) -> list[float]:
    """Return the centres of equal bins, from 0 to 1 across a box with `context` on either side."""
    return [(n + 0.5) / count * (1 + 2 * context) - context for n in range(count)]


class Levels:
    """A batch's pyramid as one table of cells, so that a box costs the same in any image."""

    def __init__(self, levels: Sequence[Tensor], stride: int) -> None:
        """Take (B, H, W, C) maps, of which the first has that stride and each next one twice it."""
        self._stride, self._cells = stride, torch.cat([e.flatten(1, 2) for e in levels], 1).float()
        self._sizes = torch.tensor([e.shape[2:0:-1] for e in levels], device=self._cells.device)
        counts = self._sizes.prod(1).expand(self._cells.shape[0], -1)
        self._starts = counts.flatten().cumsum(0).view_as(counts) - counts

    def pool(self, boxes: Tensor, spots: Sequence[float], cell_share: float = 1) -> Tensor:
        """Return (B, N, G, G, C) bilinear samples for (B, N, 4) boxes in pixels.

        The G `spots` go from 0 to 1 across a box. Its level is the one whose cells are nearest to
        `cell_share` times their spacing. A sample outside the map takes the map's edge.
        """
        sums = _weighted_sums(self._cells.flatten(0, 1), *self._samples(boxes, spots, cell_share))
        return sums.view(*boxes.shape[:2], len(spots), len(spots), self._cells.shape[2])

    def mean(self, boxes: Tensor, spots: Sequence[float], cell_share: float = 1) -> Tensor:
        """Return the (B, N, C) mean of each box's samples in `pool`."""
        count = len(spots) ** 2
        index, weights = (e.view(-1, 4 * count) for e in self._samples(boxes, spots, cell_share))
        sums = _weighted_sums(self._cells.flatten(0, 1), index, weights / count)
        return sums.view(*boxes.shape[:2], self._cells.shape[2])

    def _samples(self, boxes: Tensor, spots: Sequence[float], cell_share: float) -> Tensors:
        spacing = (spots[-1] - spots[0]) / (len(spots) - 1) if len(spots) > 1 else 1
        numbers = constant([spacing * cell_share, len(self._sizes) - 1, *spots], boxes)
        return apart(_corners, boxes / self._stride, numbers, self._sizes, self._starts, counted=1)


def _corners(boxes: Tensor, numbers: Tensor, sizes: Tensor, starts: Tensor) -> Tensors:
    """Return the (M, 4) rows and weights of the cells round each sample, for boxes in cells.

    `numbers` holds a box's ideal cell as a share of its side, the last level, and the spots.
    """
    share, last, spots = numbers[0], numbers[1], numbers[2:]
    # The boxes go along the last axis, since broadcasting is quick only in long runs.
    corners = boxes.reshape(-1, 4).T.nan_to_num(0, 0, 0)
    origins, lengths = corners[:2], corners[2:] - corners[:2]
    level = (lengths.prod(0).abs().sqrt() * share).log2().round().clamp(0).minimum(last).long()
    first, size = starts.gather(1, level.view(boxes.shape[:2])).view(-1), sizes[level].T[:, None]

    # These are (2, G, B × N), for the samples' columns and then for their rows.
    places = (origins[:, None] + lengths[:, None] * spots[:, None]) / 2**level - 0.5
    places = places.clamp(0).minimum(size - 1)
    beyond = places - places.floor()
    columns, rows = torch.stack([places.floor(), places.ceil()], 2).long().unbind()
    across, down = torch.stack([1 - beyond, beyond], 2).unbind()

    index = (first + rows * size[0])[:, None, :, None] + columns[:, None]
    weights = down[:, None, :, None] * across[:, None]
    return tuple(each.permute(4, 0, 1, 2, 3).reshape(-1, 4) for each in (index, weights))


def _weighted_sums(rows: Tensor, index: Tensor, weights: Tensor) -> Tensor:
    """Return N sums of the (M, C) rows that an (N, K) index picks."""
    if is_tracing():  # ONNX has no such operator, and would loop over the samples.
        return weights[:, None] @ functional.embedding(index, rows)
    return functional.embedding_bag(index, rows, per_sample_weights=weights, mode="sum")
