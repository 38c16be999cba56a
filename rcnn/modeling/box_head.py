"""Fast R-CNN's head: RoI pooling, two hidden layers, a softmax and box deltas (its section 2)."""

import torch
from torch import Tensor, nn

from rcnn.arrays import Array
from rcnn.modeling.backbones import Dropout, no_dropout
from rcnn.modeling.layers import init_gaussian
from rcnn.ops.boxes import scaled
from rcnn.ops.pyramid_pooling import bin_edges
from rcnn.ops.roi_pooling import roi_align, roi_max
from rcnn.settings import Pooling

FIXED_DEVIATIONS = 0.1, 0.1, 0.2, 0.2  # The original divides the box targets by these.
OWN_SHARE = 0.3  # A class's own deltas learn this much more slowly than the shared ones.


class BoxHead(nn.Module):
    """Classifies regions of one map, and regresses a box for each class.

    The layers predict standardised deltas. `means` and `deviations`, both (K, 4), undo that.
    """

    means: Tensor
    deviations: Tensor

    def __init__(
        self, channels: int, classes: int, width: int, pooling: Pooling, shared_boxes: bool
    ) -> None:
        super().__init__()
        self.pooling = pooling
        self.edges = bin_edges(pooling.grids[0], pooling.context * (pooling.method == "align"))
        inputs = channels * (len(self.edges) - 1) ** 2
        self.hidden = nn.ModuleList([nn.Linear(inputs, width), nn.Linear(width, width)])
        self.scores = init_gaussian(nn.Linear(width, classes + 1), 0.01)
        self.deltas = init_gaussian(nn.Linear(width, classes * 4), 0.001)
        self.shared = init_gaussian(nn.Linear(width, 4), 0.001) if shared_boxes else None
        self.register_buffer("means", torch.zeros(classes, 4))
        self.register_buffer("deviations", torch.tensor(FIXED_DEVIATIONS).repeat(classes, 1))

    def normalise_by(self, means: Array, deviations: Array) -> None:
        """Adopt each class's measured (K, 4) statistics of the box targets."""
        self.means.copy_(torch.from_numpy(means))
        self.deviations.copy_(torch.from_numpy(deviations))

    def forward(
        self,
        feature_map: Tensor,
        boxes: Tensor,
        input_hw: tuple[int, int],
        dropout: Dropout = no_dropout,
    ) -> tuple[Tensor, Tensor]:
        """Return (N, K + 1) logits, the background's first, and (N, K, 4) standardised deltas.

        The map is (H, W, C), and the boxes are in the pixels of the network's input.
        """
        height, width = feature_map.shape[:2]
        cells = scaled(boxes, input_hw, (height, width))
        if self.pooling.method == "max":
            pixel_wh = scaled(boxes.new_ones(4), input_hw, (height, width))[:2]
            values = roi_max(feature_map, cells, self.pooling.grids[0], pixel_wh)
        else:
            values = roi_align(feature_map, cells, self.edges)
        for layer in self.hidden:
            values = dropout(layer(values).relu())
        deltas = self.deltas(values).unflatten(1, (-1, 4))
        if self.shared:
            deltas = self.shared(values)[:, None] + OWN_SHARE * deltas
        return self.scores(values), deltas
