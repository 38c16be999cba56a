"""An anchor-free region proposal network, whose objectness peaks at each object's centre."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from rcnn.modeling.layers import init_gaussian, on_maps
from rcnn.modeling.rpn import grid_anchors
from rcnn.modeling.two_stream.neck import LEVELS
from rcnn.ops.boxes import decode

LEVEL_STRIDES = tuple(8 * 2**level for level in range(LEVELS))
TYPICAL_CELLS = 4  # A level's typical object is this many cells wide. Boxes grow from such squares.
FIRST_LOGIT = -4.0  # Nearly every cell is background, so training starts from there.
OFF_PEAK = 2.0  # A cell with a better neighbour ranks as if its logit were this much lower.
DELTA_SCALE = 0.5


class Guesses(NamedTuple):
    """What the RPN says of the A cells of all its levels, by level and then in reading order."""

    logits: Tensor  # (B, A)
    ranks: Tensor  # (B, A) the logits with the peaks favoured, which does most of NMS's work
    deltas: Tensor  # (B, A, 4)
    squares: Tensor  # (A, 4)

    def boxes(self, index: Tensor) -> Tensor:
        """Return the (B, N, 4) boxes of the cells at a (B, N) `index`."""
        # A trace of `take_along_dim` would keep the example's number of cells.
        deltas = self.deltas.gather(1, index[..., None].expand(-1, -1, 4))
        return decode(self.squares[index], deltas)


class CentreRPN(nn.Module):
    """Two convolutions that all levels share, and then a logit and a box for each cell."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.level_shifts = nn.Parameter(torch.zeros(LEVELS, channels))
        self.hidden = nn.Conv2d(channels, width, 3, padding=1)
        self.dilated = nn.Conv2d(width, width, 3, padding=2, dilation=2)
        self.outputs = init_gaussian(nn.Linear(width, 5), 0.01)

    def forward(self, maps: Sequence[Tensor]) -> Guesses:
        levels = []
        for level, shift, stride in zip(maps, self.level_shifts, LEVEL_STRIDES, strict=True):
            hidden = on_maps(self.hidden, level + shift).relu()
            outputs = self.outputs(hidden + on_maps(self.dilated, hidden).relu()).float()
            logits, (height, width) = outputs[..., 0] + FIRST_LOGIT, level.shape[1:3]
            is_off_peak = logits < functional.max_pool2d(logits.detach(), 3, 1, 1)
            ranks = logits.detach() - OFF_PEAK * is_off_peak
            shape = logits.new_full((1, 2), TYPICAL_CELLS * stride)
            squares = grid_anchors(shape, (height, width), (height * stride, width * stride))
            deltas = DELTA_SCALE * outputs[..., 1:]
            levels.append((logits.flatten(1), ranks.flatten(1), deltas.flatten(1, 2), squares))
        *by_image, all_squares = zip(*levels, strict=True)
        logits, ranks, deltas = (torch.cat(each, 1) for each in by_image)
        return Guesses(logits, ranks, deltas, torch.cat(all_squares))
