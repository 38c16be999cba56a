"""Box geometry: IoU, matching, and the box coder whose deltas the regressors predict."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from rcnn.arrays import Array, Boxes, Values, constant, library_of

# A wild prediction may grow a side 62-fold and no more, which keeps exp() finite.
MAX_LOG_GROWTH = float(np.log(1000 / 16))
IDEAL_AREA = 224**2
NO_AREA = 1e-12  # Nothing is divided by less.


def as_boxes(corners: ArrayLike) -> Boxes:
    """Return any list of corners, even an empty one, as (N, 4) float32."""
    return np.asarray(corners, np.float32).reshape(-1, 4)


def sides(boxes: Values) -> Values:
    """Return the (..., 2) widths and heights."""
    return boxes[..., 2:] - boxes[..., :2]


def centres(boxes: Values) -> Values:
    """Return the (..., 2) x and y of the centres."""
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def from_centres(centre: Values, side: Values) -> Values:
    """Return (..., 4) boxes from (..., 2) centres and (..., 2) widths and heights."""
    return library_of(centre).concatenate([centre - side / 2, centre + side / 2], -1)


def clip(boxes: Values, image_hw: tuple[int, ...]) -> Values:
    """Cut the (..., 4) boxes to an image of that height and width."""
    height, width = image_hw[:2]
    return library_of(boxes).minimum(boxes.clip(0), constant([width, height] * 2, boxes))


def scaled(boxes: Values, from_hw: tuple[int, ...], to_hw: tuple[int, ...]) -> Values:
    """Take boxes into another frame: the photo's pixels, the network's input or a map's cells."""
    new, old = (constant([each[1], each[0]] * 2, boxes) for each in (to_hw, from_hw))
    return boxes * (new / old)


def mirror(boxes: Values, width: float) -> Values:
    """Return the (N, 4) boxes as they lie in the left-right reflection of an image that wide."""
    left, top, right, bottom = boxes.T
    return library_of(boxes).stack([width - right, top, width - left, bottom], 1)


def areas(boxes: Values) -> Values:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def _intersection(a: Values, b: Values) -> Values:
    minimum, maximum = library_of(a).minimum, library_of(a).maximum
    width = minimum(a[..., 2], b[..., 2]) - maximum(a[..., 0], b[..., 0])
    height = minimum(a[..., 3], b[..., 3]) - maximum(a[..., 1], b[..., 1])
    return width.clip(0) * height.clip(0)


def paired_iou(a: Values, b: Values) -> Values:
    """Return the IoU of boxes whose leading axes broadcast. It is 0 where both are empty."""
    shared = _intersection(a, b)
    return shared / (areas(a) + areas(b) - shared).clip(NO_AREA)


def generalised_iou(a: Values, b: Values) -> Values:
    """Return the IoU, less the share of the box round both that neither of them covers."""
    minimum, maximum = library_of(a).minimum, library_of(a).maximum
    extent = maximum(a[..., 2:], b[..., 2:]) - minimum(a[..., :2], b[..., :2])
    shared, around = _intersection(a, b), (extent[..., 0] * extent[..., 1]).clip(NO_AREA)
    union = (areas(a) + areas(b) - shared).clip(NO_AREA)
    return shared / union - 1 + union / around


def share_inside(a: Values, b: Values) -> Values:
    """Return the share of each box of `a` that lies in its box of `b`. Leading axes broadcast."""
    return _intersection(a, b) / areas(a).clip(NO_AREA)


def iou(a: Values, b: Values) -> Values:
    """Return the (N, M) IoUs of N boxes with M boxes."""
    return paired_iou(a[:, None], b[None])


def match(boxes: Array, gt_boxes: Array) -> tuple[Array, Array]:
    """Return each box's best IoU and the index of that object, or 0 and -1 if there is none.

    The first of several equally good objects is taken.
    """
    if not len(gt_boxes):
        return np.zeros(len(boxes), boxes.dtype), np.full(len(boxes), -1)
    ious = iou(boxes, gt_boxes)
    return ious.max(1), ious.argmax(1)


def encode(boxes: Array, gt_boxes: Array) -> Array:
    """Return the deltas that take each box onto its object (R-CNN, appendix C).

    They are the centre's shift in units of the box's sides, then the log of each side's growth.
    """
    shift = (centres(gt_boxes) - centres(boxes)) / sides(boxes)
    return np.concatenate([shift, np.log(sides(gt_boxes) / sides(boxes))], axis=-1)


def decode(boxes: Values, deltas: Values) -> Values:
    """Invert `encode`. Leading axes broadcast."""
    side = sides(boxes)
    growth = library_of(deltas).exp(deltas[..., 2:].clip(max=MAX_LOG_GROWTH))
    return from_centres(centres(boxes) + deltas[..., :2] * side, side * growth)


def apply_deltas(boxes: Values, deltas: Values, image_hw: tuple[int, ...]) -> Values:
    """Decode (N, 4) deltas, and clip the new boxes to the image.

    A box that is pushed out of the image has no area left, so it stays where it was.
    """
    regressed = constant(clip(decode(boxes, deltas), image_hw), boxes)
    return library_of(boxes).where((sides(regressed) >= 1).all(1)[:, None], regressed, boxes)


def best_scales(
    boxes: Values, image_hw: tuple[int, ...], input_hws: Sequence[tuple[int, int]]
) -> Values:
    """Return the index of the input size at which each box is nearest to 224 × 224 pixels.

    This is how SPPnet (section 4.1) and Fast R-CNN choose from an image pyramid.
    """
    growth = constant([h * w for h, w in input_hws], boxes) / (image_hw[0] * image_hw[1])
    return abs(sides(boxes).prod(1)[:, None] * growth - IDEAL_AREA).argmin(1)
