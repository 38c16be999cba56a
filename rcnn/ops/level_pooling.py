"""RoIAlign from a feature pyramid, where each box reads the level that suits its size."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from rcnn.arrays import constant
from rcnn.ops.boxes import areas, sides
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
        grid, last = len(spots), len(self._sizes) - 1
        spacing = (spots[-1] - spots[0]) / (grid - 1) if grid > 1 else 1
        numbers = constant([spacing * cell_share, last, *spots], boxes)
        index, weights = apart(_corners, boxes / self._stride, numbers, self._sizes, self._starts)
        sums = _weighted_sums(self._cells.flatten(0, 1), index, weights)
        return sums.view(*boxes.shape[:2], grid, grid, self._cells.shape[2])


def _corners(boxes: Tensor, numbers: Tensor, sizes: Tensor, starts: Tensor) -> Tensors:
    """Return the (M, 4) rows and weights of the cells round each sample, for boxes in cells.

    `numbers` holds a box's ideal cell as a share of its side, the last level, and the spots.
    """
    share, last, spots = numbers[0], numbers[1], numbers[2:]
    level = (areas(boxes).sqrt() * share).nan_to_num(1).log2().round().clamp(0).minimum(last).long()
    size = sizes[level][..., None]

    # These are (B, N, 2, G), for the samples' columns and then for their rows.
    places = boxes[..., :2, None] + sides(boxes)[..., None] * spots
    places = places.nan_to_num() / (2**level)[..., None, None] - 0.5
    places = places.clamp(0).minimum(size - 1)
    columns, rows = torch.stack([places.floor(), places.ceil()], 4).long().unbind(2)
    across, down = torch.stack([1 - places.frac(), places.frac()], 4).unbind(2)

    rows = starts.gather(1, level)[..., None, None] + rows * size[:, :, :1]
    index = rows[:, :, :, None, :, None] + columns[:, :, None, :, None]
    weights = down[:, :, :, None, :, None] * across[:, :, None, :, None]
    return index.reshape(-1, 4), weights.reshape(-1, 4)


def _weighted_sums(rows: Tensor, index: Tensor, weights: Tensor) -> Tensor:
    """Return N sums of the (M, C) rows that an (N, 4) index picks."""
    if is_tracing():  # ONNX has no such operator, and would loop over the samples.
        return weights[:, None] @ functional.embedding(index, rows)
    return functional.embedding_bag(index, rows, per_sample_weights=weights, mode="sum")
