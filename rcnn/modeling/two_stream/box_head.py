"""The box head, which names each region's class and moves the region roughly onto its object."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from rcnn.modeling.backbones import Dropout, no_dropout
from rcnn.modeling.layers import init_gaussian
from rcnn.modeling.two_stream.neck import Pyramids
from rcnn.ops.boxes import decode
from rcnn.ops.level_pooling import Levels, grid_spots
from rcnn.ops.pyramid_pooling import bin_edges
from rcnn.settings import Settings

MERGED_SPOTS, INNER_SPOTS, OUTER_SPOTS = (
    grid_spots(4, 0.15),
    grid_spots(2, -0.1),
    grid_spots(3, 0.5),
)
CELL_SHARE = 0.7
DELTA_SCALE = 0.2


def appearance(frozen_semantic: Levels, boxes: Tensor) -> Tensor:
    """Return the (B, N, C) mean of the backbone's own features inside (B, N, 4) boxes."""
    return frozen_semantic.mean(boxes, INNER_SPOTS, CELL_SHARE)


class TwoStreamBoxHead(nn.Module):
    """Two hidden layers, a softmax, and deltas that all classes share.

    A mirrored window adds logits of its own to the plain ones. So where mirroring turns one class
    into another, as with arrows, those learn to undo it, and the plain logits stay right.
    """

    def __init__(self, frozen_channels: int, classes: int, width: int, settings: Settings) -> None:
        super().__init__()
        edges = bin_edges(settings.pooling.grids[0], settings.pooling.context)
        self.spots = [float(start + stop) / 2 for start, stop in pairwise(edges)]
        inputs = len(self.spots) ** 2 * settings.head.neck
        inputs += len(MERGED_SPOTS) ** 2 * settings.fine.width
        self.hidden = nn.ModuleList([nn.Linear(inputs, width), nn.Linear(width, width)])
        self.from_appearance = nn.Linear(frozen_channels, width)
        self.from_surroundings = init_gaussian(nn.Linear(frozen_channels, width), 0.01)
        self.scores = init_gaussian(nn.Linear(width, classes + 1), 0.01)
        self.if_mirrored = init_gaussian(nn.Linear(width, classes + 1), 0)
        self.deltas = init_gaussian(nn.Linear(width, 4), 0.001)

    def forward(
        self,
        pyramids: Pyramids,
        boxes: Tensor,
        is_mirrored: Tensor | None = None,
        dropout: Dropout = no_dropout,
    ) -> tuple[Tensor, Tensor]:
        """Return (B, N, K + 1) log probabilities, the background's first, and the moved boxes."""
        semantic = pyramids.semantic.pool(boxes, self.spots, CELL_SHARE)
        merged = pyramids.merged.pool(boxes, MERGED_SPOTS, CELL_SHARE)
        values = self.hidden[0](torch.cat([semantic.flatten(2), merged.flatten(2)], 2))
        values = values + self.from_appearance(appearance(pyramids.frozen_semantic, boxes))
        surroundings = pyramids.frozen_semantic.mean(boxes, OUTER_SPOTS)
        values = values + self.from_surroundings(surroundings)
        values = dropout(self.hidden[1](dropout(values.relu())).relu())
        logits = self.scores(values).float()
        if is_mirrored is not None:
            logits = logits + is_mirrored[:, None, None] * self.if_mirrored(values)
        return logits.log_softmax(2), decode(boxes, DELTA_SCALE * self.deltas(values).float())
