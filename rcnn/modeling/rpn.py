"""The region proposal network and its anchors (Faster R-CNN, section 3.1)."""

import numpy as np
import torch
from torch import Tensor, nn

from rcnn.modeling.layers import init_gaussian, on_map
from rcnn.ops.boxes import clip, decode, from_centres, sides
from rcnn.ops.nms import nms
from rcnn.settings import Rpn

BASE = 16  # The original rounds each anchor's shape at this size, and then scales it.


def anchor_shapes(sizes: tuple[int, ...], ratios: tuple[float, ...]) -> Tensor:
    """Return the (A, 2) widths and heights of the anchors at one cell, by ratio and then size."""
    widths = np.round(BASE / np.sqrt(ratios)).clip(1)
    shapes = np.stack([widths, np.round(widths * ratios).clip(1)], axis=1)
    return torch.from_numpy(shapes[:, None] * np.divide(sizes, BASE)[:, None]).view(-1, 2).float()


def grid_anchors(shapes: Tensor, map_hw: tuple[int, ...], input_hw: tuple[int, int]) -> Tensor:
    """Return (H × W × A, 4) anchors in the input's pixels, centred on the map's cells."""
    ys, xs = (
        (torch.arange(cells, device=shapes.device) + 0.5) * pixels / cells
        for cells, pixels in zip(map_hw, input_hw, strict=True)
    )
    spots = torch.stack([xs.expand(ys.shape[0], -1), ys[:, None].expand(-1, xs.shape[0])], -1)
    return from_centres(spots[:, :, None], shapes).view(-1, 4)


class RPNHead(nn.Module):
    """Scores and regresses every anchor. One logit says as much as the paper's two-way softmax."""

    shapes: Tensor

    def __init__(self, channels: int, settings: Rpn) -> None:
        super().__init__()
        self.register_buffer("shapes", anchor_shapes(settings.sizes, settings.ratios), False)
        self.hidden = init_gaussian(nn.Conv2d(channels, settings.width, 3, padding=1), 0.01)
        self.outputs = init_gaussian(nn.Linear(settings.width, len(self.shapes) * 5), 0.01)

    def forward(self, feature_map: Tensor) -> tuple[Tensor, Tensor]:
        """Return (H × W × A) objectness logits and their (H × W × A, 4) deltas."""
        outputs = self.outputs(on_map(self.hidden, feature_map).relu()).view(-1, 5)
        return outputs[:, 0], outputs[:, 1:]


def best_proposals(
    anchors: Tensor,
    logits: Tensor,
    deltas: Tensor,
    image_hw: tuple[int, ...],
    settings: Rpn,
    candidates: int,
) -> Tensor:
    """Decode and clip the anchors, and return what NMS leaves of the best `candidates`.

    Both the anchors and the proposals are in the photo's pixels. The best proposal comes first.
    """
    # With each coordinate in a contiguous column, a CPU does this arithmetic several times faster.
    anchors, deltas = (each.T.float().contiguous().T for each in (anchors, deltas))
    boxes = clip(decode(anchors, deltas), image_hw)
    index = (torch.minimum(*sides(boxes).T) >= settings.min_side).nonzero()[:, 0]
    if candidates:
        best = logits[index].topk(torch.sym_min(candidates, index.shape[0]), sorted=False)
        index = index[best.indices].sort().values
    boxes = boxes[index[logits[index].argsort(descending=True, stable=True)]]
    return boxes[nms(boxes, settings.nms)]
