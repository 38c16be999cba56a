"""Greedy non-maximum suppression, and box voting.

NMS is numba rather than torchvision's so that stages that run no network never import torch.
"""

import numpy as np

from rcnn.arrays import Array, Boxes
from rcnn.boxes import iou
from rcnn.jit import compiled

VOTE_SHARPNESS = 2  # a margin higher by 1 gives e² times the say
VOTE_BLOCK = 128  # boxes at a time, so that a crowd does not need a huge matrix


def nms(ranked_boxes: Boxes, overlap: float) -> Array:
    """A mask of the boxes, given best first, that no better survivor overlaps beyond `overlap`."""
    return _survivors(np.ascontiguousarray(ranked_boxes.T, np.float32), np.float32(overlap))


def vote(boxes: Boxes, margins: Array, kept: Array, overlap: float) -> Boxes:
    """Each kept box as the weighted mean of all those that overlap it by more than `overlap`."""
    weights = np.exp(VOTE_SHARPNESS * margins.astype(np.float64))
    means = []
    for block in np.array_split(boxes[kept], 1 + kept.sum() // VOTE_BLOCK):
        say = (iou(block, boxes) > overlap) * weights
        means.append(say @ boxes / say.sum(1, keepdims=True))
    return np.vstack(means).astype(np.float32)


@compiled
def _survivors(corners: Array, overlap: np.float32) -> Array:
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
            alive[i] &= shared <= overlap * (own + area[i] - shared)
    return alive
