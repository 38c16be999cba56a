"""Greedy NMS for thousands of boxes, which is ten to thirty times as fast as OpenCV's."""

import numpy as np

from rcnn.arrays import Array
from rcnn.runtime.jit import compiled


@compiled
def survivors(corners: Array, max_iou: np.float32) -> Array:
    """Return a mask of the survivors among the columns of (4, N) `corners`, sorted best first."""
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
