"""Greedy non-maximum suppression, its soft kind, and box voting.

NMS is numba rather than torchvision's so that stages that run no network never import torch.
"""

import numpy as np

from rcnn.arrays import Array, Boxes
from rcnn.ops.boxes import iou
from rcnn.runtime.jit import compiled

VOTE_SHARPNESS = 2  # A box whose margin is higher by 1 has e² times the weight.
BLOCK = 128  # Boxes are compared this many at a time, so that the IoU matrix stays small.


def nms(ranked_boxes: Boxes, max_iou: float) -> Array:
    """Return an (N,) mask of the boxes that survive greedy NMS.

    The (N, 4) boxes must be sorted best first. A box is suppressed if its IoU with an earlier
    survivor is above `max_iou`.
    """
    return _survivors(np.ascontiguousarray(ranked_boxes.T, np.float32), np.float32(max_iou))


def overlap_with_better(ranked_boxes: Boxes) -> Array:
    """Return each box's highest IoU with an earlier one, for (N, 4) boxes sorted best first."""
    found = [np.zeros(0, np.float32)]
    for start in range(0, len(ranked_boxes), BLOCK):
        ious = iou(ranked_boxes[start : start + BLOCK], ranked_boxes[: start + BLOCK])
        found.append(np.tril(ious, start - 1).max(1))
    return np.concatenate(found)


def vote(boxes: Boxes, margins: Array, kept: Array, min_iou: float) -> Boxes:
    """Return each kept box as the weighted mean of all boxes with an IoU above `min_iou` with it.

    `boxes` is (N, 4), `margins` holds their (N,) scores, and `kept` is the mask from `nms`. The
    result has a row for each kept box.
    """
    weights = np.exp(VOTE_SHARPNESS * margins.astype(np.float64))
    means = []
    for block in np.array_split(boxes[kept], 1 + kept.sum() // BLOCK):
        votes = (iou(block, boxes) > min_iou) * weights
        means.append(votes @ boxes / votes.sum(1, keepdims=True))
    return np.vstack(means).astype(np.float32)


@compiled
def _survivors(corners: Array, max_iou: np.float32) -> Array:
    x1, y1, x2, y2 = corners[0], corners[1], corners[2], corners[3]
    area = (x2 - x1) * (y2 - y1)
    alive = np.ones(len(area), np.bool_)
    zero = np.float32(0)
    for best in range(len(area)):
        if not alive[best]:
            continue
        left, top, right, bottom, own = x1[best], y1[best], x2[best], y2[best], area[best]
        for i in range(np.uint64(best + 1), np.uint64(len(area))):
            width = max(min(right, x2[i]) - max(left, x1[i]), zero)
            height = max(min(bottom, y2[i]) - max(top, y1[i]), zero)
            shared = width * height
            alive[i] &= shared <= max_iou * (own + area[i] - shared)
    return alive
