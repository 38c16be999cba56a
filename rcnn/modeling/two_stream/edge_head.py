"""The edge head, which makes a rough box tight by finding where each of its four sides lies.

As in LocNet, it gives a distribution over the columns or the rows of a grid round the box. Being
convolutional, it learns an edge once for all places, which suits a few hundred objects.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from rcnn.modeling.layers import init_gaussian, on_maps
from rcnn.modeling.two_stream.neck import Pyramids
from rcnn.ops.boxes import sides
from rcnn.ops.level_pooling import grid_spots

GRID, CHANNELS, PROFILE_CHANNELS = 12, 24, 64
SPOTS = grid_spots(GRID, 0.25)
MIDDLE = slice(GRID // 3, -GRID // 3)
SHARP = (SPOTS[1] - SPOTS[0]) / 2  # This is the mean deviation of an edge between two spots.
PRIOR_DEVIATION = 0.15  # An edge is expected this near the rough box's, as a share of its side.


class Edges(NamedTuple):
    """The sides of (B, N) boxes, in the order x1, y1, x2, y2."""

    boxes: Tensor  # (B, N, 4) the distributions' means, in pixels
    log_probabilities: Tensor  # (B, N, 4, GRID) of the `SPOTS`
    doubts: Tensor  # (B, N) how far the distributions spread beyond `SHARP`, as a share of the box


class EdgeHead(nn.Module):
    """It is the same for all classes. The features at a box's middle tell it what to outline."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.project = nn.Linear(channels + 1, CHANNELS)
        self.gains_and_shifts = init_gaussian(nn.Linear(channels + 1, 2 * CHANNELS), 0.02)
        self.positions = nn.Parameter(torch.zeros(GRID, GRID, CHANNELS))
        self.first, self.second = (nn.Conv2d(CHANNELS, CHANNELS, 3, padding=1) for _ in range(2))
        self.across, self.down = _profile_reader(), _profile_reader()

    def forward(self, pyramids: Pyramids, boxes: Tensor) -> Edges:
        spots, starts, lengths = boxes.new_tensor(SPOTS), boxes[..., :2], sides(boxes)
        pixels = starts[..., None] + lengths[..., None] * spots
        in_x, in_y = ((pixels > 0) & (pixels < pyramids.sizes[:, None, :, None])).unbind(2)
        inside = (in_x[:, :, None] & in_y[..., None])[..., None].float()
        pooled = (each.pool(boxes, SPOTS) for each in (pyramids.merged, pyramids.frozen_finest))
        grids = (torch.cat([*pooled, inside], 4) * inside).flatten(0, 1)

        middle = grids[:, MIDDLE, MIDDLE].mean((1, 2), keepdim=True)
        gains, shifts = self.gains_and_shifts(middle).chunk(2, 3)
        grids = (self.project(grids) * (1 + gains) + shifts + self.positions).relu()
        grids = on_maps(self.first, grids).relu()
        grids = grids + on_maps(self.second, grids).relu()
        across = on_maps(self.across, _profile(grids, 1))
        down = on_maps(self.down, _profile(grids, 2))
        logits = torch.cat([across, down], 1).permute(0, 3, 1, 2).contiguous()

        distances = torch.stack([spots, spots - 1])[:, None] / PRIOR_DEVIATION
        logits = (logits.float() - distances.square() / 2).view(*boxes.shape, GRID)
        chances = logits.softmax(3)
        means = (chances * spots).sum(3)
        doubts = ((chances * (spots - means[..., None]).abs()).sum(3).mean(2) - SHARP).relu()
        return Edges(starts.tile(2) + lengths.tile(2) * means, logits.log_softmax(3), doubts)


class RowConv(nn.Conv1d):
    """Convolves along the rows of 2D maps, for which runtimes have far quicker kernels."""

    def forward(self, maps: Tensor) -> Tensor:
        return functional.conv2d(maps, self.weight[:, :, None], self.bias, padding="same")


def _profile(grids: Tensor, axis: int) -> Tensor:
    """Collapse one axis of (N, G, G, C) grids into (N, 1, G, 2C) means and maxima."""
    return torch.cat([grids.mean(axis), grids.amax(axis)], 2)[:, None]


def _profile_reader() -> nn.Module:
    """Make the layers that turn a profile into logits for the box's start and for its end."""
    return nn.Sequential(
        RowConv(2 * CHANNELS, PROFILE_CHANNELS, 5),
        nn.ReLU(),
        init_gaussian(RowConv(PROFILE_CHANNELS, 2, 3), 0.01),
    )
