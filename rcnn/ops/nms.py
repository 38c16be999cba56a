"""Greedy non-maximum suppression, its soft kind, and box voting, on arrays or on tensors."""

from typing import Any

import cv2
import numpy as np

from rcnn.arrays import Array, Boxes, Values, as_type, constant, library_of
from rcnn.ops.boxes import iou, sides
from rcnn.runtime.jit import compiled_on_demand
from rcnn.runtime.loops import in_batches
from rcnn.runtime.tracing import is_tracing

VOTE_SHARPNESS = 2  # A box whose margin is higher by 1 has e² times the weight.
BLOCK = 128  # Boxes are compared this many at a time, so that the IoU matrix stays small.
FEW = 1000  # OpenCV takes milliseconds for so many boxes, and numba most of a second to load.
ROUNDING = 2e-7  # OpenCV's IoU may be this much too high.


def nms(ranked_boxes: Any, max_iou: float) -> Any:
    """Return an (N,) mask of the boxes that survive greedy NMS.

    The (N, 4) boxes must be sorted best first. A box is suppressed if its IoU with an earlier
    survivor is above `max_iou`.
    """
    if isinstance(ranked_boxes, np.ndarray):
        return _in_arrays(ranked_boxes, max_iou)
    torch = library_of(ranked_boxes)
    if ranked_boxes.is_cpu and not is_tracing():
        return torch.from_numpy(_in_arrays(ranked_boxes.numpy(), max_iou))
    from torchvision import ops

    ranks = torch.arange(ranked_boxes.shape[0], device=ranked_boxes.device)
    index = ops.nms(ranked_boxes, -ranks.float(), max_iou)
    return torch.zeros_like(ranks).index_fill(0, index, 1) > 0


def overlap_with_better(ranked_boxes: Values) -> Values:  # noqa: UP047
    """Return each box's highest IoU with an earlier one, for (N, 4) boxes sorted best first."""
    library = library_of(ranked_boxes)
    ranks = library.arange(ranked_boxes.shape[0])
    # An empty box follows the others, for there is no maximum of nothing.
    others = library.concatenate([ranked_boxes, constant([[0] * 4], ranked_boxes)])

    def highest(own: Values) -> tuple[Values]:
        is_better = library.arange(others.shape[0]) < own[:, None]
        return (library.amax(iou(ranked_boxes[own], others) * is_better, 1),)

    return in_batches(highest, ranks, BLOCK)[0]


def vote(boxes: Values, margins: Values, kept: Values, min_iou: float) -> Values:  # noqa: UP047
    """Return each kept box as the weighted mean of all boxes with an IoU above `min_iou` with it.

    `boxes` is (N, 4), `margins` holds their (N,) scores, and `kept` is the mask from `nms`. The
    result has a row for each kept box.
    """
    weights = library_of(boxes).exp(VOTE_SHARPNESS * as_type(margins, "float64"))

    def means(block: Values) -> tuple[Values]:
        votes = (iou(block, boxes) > min_iou) * weights
        return (votes @ as_type(boxes, "float64") / votes.sum(1)[:, None],)

    return as_type(in_batches(means, boxes[kept], BLOCK)[0], "float32")


def _in_arrays(boxes: Boxes, max_iou: float) -> Array:
    if len(boxes) > FEW:
        return _survivors(np.ascontiguousarray(boxes.T, np.float32), np.float32(max_iou))
    kept, falling = np.zeros(len(boxes), bool), np.arange(len(boxes), 0.0, -1)
    rectangles = np.hstack([boxes[:, :2], sides(boxes)], dtype=np.float64)
    kept[[*cv2.dnn.NMSBoxes(rectangles, falling, 0, max_iou + ROUNDING)]] = True
    return kept


@compiled_on_demand
def _survivors(corners: Array, max_iou: np.float32) -> Array:
    """Take the boxes as (4, N) `corners`. This is ten to thirty times as fast as OpenCV."""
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
