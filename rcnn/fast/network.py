"""The layers that Fast and Faster R-CNN put on a backbone's maps."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from rcnn.arrays import Array, Boxes
from rcnn.boxes import as_boxes
from rcnn.fast.roi import bin_edges, roi_align, roi_max
from rcnn.fast.targets import FIXED_DEVIATIONS
from rcnn.learning.layers import gaussian
from rcnn.networks.backbones import Dropout, no_dropout
from rcnn.settings import Settings

OWN_SHARE = 0.3  # a class's own deltas learn more slowly than the shared ones


def _convolved(layer: Callable[[Tensor], Tensor], feature_map: Tensor) -> Tensor:
    """An (H, W, C) map is a channels-last batch of one, so nothing is copied."""
    return layer(feature_map[None].permute(0, 3, 1, 2)).permute(0, 2, 3, 1)[0]


class Neck(nn.Module):
    """Makes one map of the backbone's, and adapts it to the task where the backbone cannot."""

    def __init__(self, channels: int, width: int, blocks: int) -> None:
        super().__init__()
        self.channels = width or channels
        self.project = nn.Linear(channels, width) if width else None
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width))
            for _ in range(blocks if width else 0)
        )

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        """The finest map comes first."""
        if self.project:  # so that one learning rate suits every backbone
            maps = [functional.layer_norm(each, each.shape[2:]) for each in maps]
        enlarge = partial(functional.interpolate, size=maps[0].shape[:2], mode="bilinear")
        joined = torch.cat([maps[0], _convolved(enlarge, maps[1])], 2) if maps[1:] else maps[0]
        joined = self.project(joined) if self.project else joined
        for block in self.blocks:
            joined = joined + block(joined)
        return joined


class Proposer(nn.Module):
    """The region proposal network. One logit says as much as the paper's two-way softmax."""

    def __init__(self, channels: int, width: int, anchors: int) -> None:
        super().__init__()
        self.hidden = gaussian(nn.Conv2d(channels, width, 3, padding=1), 0.01)
        self.outputs = gaussian(nn.Linear(width, anchors * 5), 0.01)

    def forward(self, feature_map: Tensor) -> tuple[Tensor, Tensor]:
        """(H × W × A) logits and their deltas."""
        outputs = self.outputs(_convolved(self.hidden, feature_map).relu()).view(-1, 5)
        return outputs[:, 0], outputs[:, 1:]


class RegionHead(nn.Module):
    """Pools regions, and gives each a softmax's logits and every class's deltas."""

    means: Tensor
    deviations: Tensor

    def __init__(self, channels: int, classes: int, settings: Settings, width: int) -> None:
        super().__init__()
        self.pooling = pooling = settings.pooling
        self.edges = bin_edges(pooling.grids[0], pooling.context * (pooling.method == "align"))
        inputs = channels * (len(self.edges) - 1) ** 2
        self.hidden = nn.ModuleList([nn.Linear(inputs, width), nn.Linear(width, width)])
        self.scores = gaussian(nn.Linear(width, classes + 1), 0.01)
        self.deltas = gaussian(nn.Linear(width, classes * 4), 0.001)
        self.shared = gaussian(nn.Linear(width, 4), 0.001) if settings.head.shared_boxes else None
        self.register_buffer("means", torch.zeros(classes, 4))
        self.register_buffer("deviations", torch.tensor(FIXED_DEVIATIONS).repeat(classes, 1))

    def normalise_by(self, means: Array, deviations: Array) -> None:
        self.means.copy_(torch.from_numpy(means))
        self.deviations.copy_(torch.from_numpy(deviations))

    def forward(
        self,
        feature_map: Tensor,
        boxes: Boxes,
        input_hw: tuple[int, int],
        dropout: Dropout = no_dropout,
    ) -> tuple[Tensor, Tensor]:
        """(N, K + 1) logits and (N, K, 4) normalised deltas, for boxes in the input's pixels."""
        pixel = np.divide(feature_map.shape[:2], input_hw)[::-1]
        cells = as_boxes(boxes * np.tile(pixel, 2))
        if self.pooling.method == "max":
            values = roi_max(feature_map, cells, self.pooling.grids[0], pixel)
        else:
            values = roi_align(feature_map, cells, self.edges)
        for layer in self.hidden:
            values = dropout(layer(values).relu())
        deltas = self.deltas(values).unflatten(1, (-1, 4))
        if self.shared:
            deltas = self.shared(values)[:, None] + OWN_SHARE * deltas
        return self.scores(values), deltas


class FastRcnn(nn.Module):
    def __init__(self, channels: int, classes: int, width: int, settings: Settings) -> None:
        super().__init__()
        self.register_buffer("sizes", torch.tensor([channels, classes, width]))
        head, rpn = settings.head, settings.rpn
        self.neck = Neck(channels, head.neck, head.blocks)
        self.head = RegionHead(self.neck.channels, classes, settings, width)
        anchors = len(rpn.sizes) * len(rpn.ratios)
        self.rpn = Proposer(self.neck.channels, rpn.width, anchors) if settings.trains_rpn else None
        self.to(memory_format=torch.channels_last)
