"""Box geometry: overlap, matching, and the offsets that regressors predict."""

import numpy as np
from numpy.typing import ArrayLike

from rcnn.arrays import Array, Boxes

# A wild prediction may grow a side 62-fold and no more, which keeps exp() finite.
MAX_LOG_GROWTH = float(np.log(1000 / 16))


def as_boxes(corners: ArrayLike) -> Boxes:
    return np.asarray(corners, np.float32).reshape(-1, 4)


def sides(boxes: Array) -> Array:
    """(..., 2) widths and heights."""
    return boxes[..., 2:] - boxes[..., :2]


def centres(boxes: Array) -> Array:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def from_centres(centre: Array, side: Array) -> Array:
    return np.concatenate([centre - side / 2, centre + side / 2], axis=-1)


def clip(boxes: Array, image_hw: tuple[int, ...]) -> Array:
    height, width = image_hw[:2]
    return np.clip(boxes, 0, np.array([width, height, width, height], boxes.dtype))


def mirror(boxes: Array, width: float) -> Array:
    """The boxes in the image's left-right reflection."""
    left, top, right, bottom = boxes.T
    return np.stack([width - right, top, width - left, bottom], axis=1)


def paired_iou(a: Array, b: Array) -> Array:
    """Intersection over union of boxes whose leading axes broadcast; 0 where both are empty."""
    width = np.minimum(a[..., 2], b[..., 2]) - np.maximum(a[..., 0], b[..., 0])
    height = np.minimum(a[..., 3], b[..., 3]) - np.maximum(a[..., 1], b[..., 1])
    shared = width.clip(0) * height.clip(0)
    union = sides(a).prod(-1) + sides(b).prod(-1) - shared
    return np.divide(shared, union, out=np.zeros_like(shared), where=union > 0)


def iou(a: Array, b: Array) -> Array:
    """(N, M) overlaps of N boxes with M boxes."""
    return paired_iou(a[:, None], b[None])


def match(boxes: Array, gt_boxes: Array) -> tuple[Array, Array]:
    """Each box's best overlap and the index of that object: the first on ties, (0, -1) if none."""
    if not len(gt_boxes):
        return np.zeros(len(boxes), boxes.dtype), np.full(len(boxes), -1)
    overlaps = iou(boxes, gt_boxes)
    return overlaps.max(1), overlaps.argmax(1)


def encode(boxes: Array, gt_boxes: Array) -> Array:
    """The deltas that take each box onto its object (R-CNN, appendix C).

    They are the centre's shift in units of the box's sides, then the log of each side's growth.
    """
    shift = (centres(gt_boxes) - centres(boxes)) / sides(boxes)
    return np.concatenate([shift, np.log(sides(gt_boxes) / sides(boxes))], axis=-1)


def decode(boxes: Array, deltas: Array) -> Array:
    """The inverse of `encode`. Leading axes broadcast."""
    side = sides(boxes)
    growth = np.exp(np.minimum(deltas[..., 2:], MAX_LOG_GROWTH))
    return from_centres(centres(boxes) + deltas[..., :2] * side, side * growth)
