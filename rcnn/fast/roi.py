"""Region pooling that gradients pass through. Maps are (H, W, C), and boxes are in their cells."""

import numpy as np
import torch
from torch import Tensor
from torchvision.ops import roi_pool

from rcnn.arrays import Array, Boxes
from rcnn.jit import compiled

SAMPLES = 2  # per bin and axis, as in Mask R-CNN


def bin_edges(grid: int, context: float) -> Array:
    """Along a side of length 1. With `context`, a further bin lies beyond each end."""
    edges = np.linspace(0, 1, grid + 1).tolist()
    return np.array([-context, *edges, 1 + context] if context else edges, np.float32)


def roi_align(feature_map: Tensor, boxes: Boxes, edges: Array) -> Tensor:
    """(N, bins × bins × C) means of bilinear samples.

    The samples' weights factor into rows and columns, so this is two matrix products. On a CPU that
    is several times quicker than gathering, above all backwards, and it adds in a fixed order.
    """
    (height, width, channels), count, bins = feature_map.shape, len(boxes), len(edges) - 1
    rows, columns = (
        torch.from_numpy(
            _weights(boxes[:, axis].copy(), boxes[:, axis + 2].copy(), edges, length)
        ).to(feature_map.device, feature_map.dtype)
        for axis, length in ((1, height), (0, width))
    )
    bands = rows.view(-1, height) @ feature_map.reshape(height, -1)
    each = columns[:, None].expand(-1, bins, -1, -1).reshape(-1, bins, width)
    return torch.bmm(each, bands.view(-1, width, channels)).view(count, bins * bins * channels)


@compiled
def _weights(starts: Array, ends: Array, edges: Array, length: int) -> Array:
    """(N, bins, length): each map cell's share in each bin, along one axis."""
    weights = np.zeros((len(starts), len(edges) - 1, length), np.float32)
    for n in range(len(starts)):
        for b in range(len(edges) - 1):
            for s in range(SAMPLES):
                along = edges[b] + (edges[b + 1] - edges[b]) * (s + 0.5) / SAMPLES
                spot = starts[n] + along * (ends[n] - starts[n]) - 0.5
                if -1 <= spot <= length:
                    spot = min(max(spot, 0), length - 1)
                    before = int(spot)
                    weights[n, b, before] += (1 - (spot - before)) / SAMPLES
                    weights[n, b, min(before + 1, length - 1)] += (spot - before) / SAMPLES
    return weights


def roi_max(feature_map: Tensor, boxes: Boxes, grid: int, pixel: Array) -> Tensor:
    """(N, C × grid × grid) maxima, by Fast R-CNN's rule. `pixel` is one's (width, height) in cells.

    That rule rounds the positions of a box's first and last pixels, and takes both cells.
    """
    corners = boxes - np.concatenate([[0, 0], pixel]).astype(np.float32)
    planes = feature_map.permute(2, 0, 1)[None].float()
    pooled = roi_pool(planes, [torch.from_numpy(corners).to(planes.device)], grid)
    return pooled.flatten(1).to(feature_map.dtype)
