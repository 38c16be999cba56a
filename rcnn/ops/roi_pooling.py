"""RoIAlign and RoIPool, which gradients pass through.

Maps are (H, W, C), and boxes are (N, 4) in the map's cells.
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor
from torchvision.ops import roi_pool

from rcnn.arrays import constant
from rcnn.runtime.tracing import Kind, is_tracing, node

SAMPLES = 2  # Mask R-CNN takes this many in each bin, along each axis.


def roi_align(feature_map: Tensor, boxes: Tensor, edges: Sequence[float]) -> Tensor:
    """Return (N, bins × bins × C) means of bilinear samples. `bin_edges` gives the `edges`.

    The samples' weights factor into rows and columns, so this is two matrix products. On a CPU that
    is several times quicker than gathering, above all backwards, and it adds in a fixed order.
    """
    (height, width, channels), bins = feature_map.shape, len(edges) - 1
    weights = _bin_weights(boxes, edges, width, height).to(feature_map.dtype)
    columns, rows = weights[0, :, :, :width], weights[1, :, :, :height]
    bands = rows.reshape(-1, height) @ feature_map.reshape(height, -1)
    each = columns[:, None].expand(-1, bins, -1, -1).reshape(-1, bins, width)
    return torch.bmm(each, bands.view(-1, width, channels)).view(-1, bins * bins * channels)


def _bin_weights(boxes: Tensor, edges: Sequence[float], width: int, height: int) -> Tensor:
    """Return (2, N, bins, cells): the share of each column, and then of each row, in each bin."""
    along = [
        [a + (b - a) * (n + 0.5) / SAMPLES for n in range(SAMPLES)] for a, b in pairwise(edges)
    ]
    starts, ends = (boxes.T - 0.5)[:, :, None, None].split(2)
    spots = torch.lerp(starts, ends, boxes.new_tensor(along))
    inside = spots.clamp(0).minimum(constant([width - 1, height - 1], boxes).view(2, 1, 1, 1))
    # As in torchvision, a sample within a cell of the map takes its edge, and any other is zero.
    share = ((spots - inside).abs() <= 1) / SAMPLES
    cells, of_next = torch.cat([inside, inside.ceil()], 3).long(), inside.frac() * share
    weights = spots.new_zeros(*spots.shape[:3], max(width, height))
    return weights.scatter_add_(3, cells, torch.cat([share - of_next, of_next], 3))


def roi_max(feature_map: Tensor, boxes: Tensor, grid: int, pixel_wh: Tensor) -> Tensor:
    """Return (N, C × grid × grid) maxima, by Fast R-CNN's rule (its section 2.1).

    That rule rounds the positions of a box's first and last pixels, and takes both cells.
    `pixel_wh` is the size of a pixel in cells.
    """
    last = boxes[:, 2:] - constant(pixel_wh, boxes)
    planes = feature_map.permute(2, 0, 1)[None].float()
    numbered = torch.cat([torch.zeros_like(boxes[:, :1]), boxes[:, :2], last], 1)
    if is_tracing():  # The exporter's own translation does not work.
        kind = Kind(planes.dtype, [None, int(planes.shape[1]), grid, grid])
        (pooled,) = node("::MaxRoiPool", [planes, numbered], [kind], pooled_shape=[grid, grid])
    else:
        pooled = roi_pool(planes, numbered, grid)
    return pooled.flatten(1).to(feature_map.dtype)
