"""What `predict` shows of one photo, from either kind of model."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

from PIL import Image

from rcnn.arrays import Pixels
from rcnn.errors import RcnnError
from rcnn.inference.drawing import draw_detections
from rcnn.inference.model import Model
from rcnn.inference.thresholds import above, by_class
from rcnn.modeling.postprocessing import Detections
from rcnn.runtime.hardware import Hardware
from rcnn.settings import THRESHOLD


class Findings(NamedTuple):
    """A photo's predictions. If none passes the threshold, `near_miss` describes the best one."""

    listed: Detections
    pictures: dict[str, Callable[[], Image.Image]]  # by the option that asks for each
    near_miss: str = ""


def finder(
    model: Model, hardware: Hardware, threshold: float | None, own: Mapping[str, float]
) -> Callable[[Pixels], Findings]:
    """Load the detector or segmenter, and return a function that runs it on one photo.

    Some classes may have their `own` thresholds.
    """
    if model.settings.segment.enabled:
        if own:
            raise RcnnError("A segmenter has one threshold for all classes. Give just a number.")
        return _segmenting(model, hardware, threshold)
    default = THRESHOLD if threshold is None else threshold
    return _detecting(model, hardware, by_class(own, model.classes, default))


def _detecting(
    model: Model, hardware: Hardware, least: Mapping[str, float]
) -> Callable[[Pixels], Findings]:
    from rcnn.inference.detector import Detector

    detector = Detector(model, hardware)

    def find(image: Pixels) -> Findings:
        _, scores, names = found = detector(image, 0)
        shown = above(least, found)
        near_miss = f"{names[0]} {scores[0]:.2f}" if names and not shown.names else ""
        draw = partial(draw_detections, image, shown)
        return Findings(shown, {"draw": draw}, near_miss)

    return find


def _segmenting(
    model: Model, hardware: Hardware, threshold: float | None
) -> Callable[[Pixels], Findings]:
    from rcnn.data.label_maps import indexed
    from rcnn.inference.drawing import draw_labels
    from rcnn.inference.segmenter import Segmenter

    segmenter = Segmenter(model, hardware)

    def find(image: Pixels) -> Findings:
        found = segmenter(image, threshold)
        draw = partial(draw_labels, image, found.labels, segmenter.classes)
        masks = partial(indexed, found.labels)
        return Findings(segmenter.summary(found), {"draw": draw, "masks": masks})

    return find
