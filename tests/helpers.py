"""Small things that several test modules make."""

from contextlib import nullcontext

import numpy as np

from rcnn.boxes import as_boxes
from rcnn.dataset.labels import Labels
from rcnn.features.regions import Table
from rcnn.training import TrainingImage


def random_boxes(random, count, extent=100):
    """On whole pixels, so that ties and exact thresholds happen."""
    corner = random.integers(0, extent - 1, (count, 2))
    return as_boxes(np.hstack([corner, random.integers(corner + 1, extent + 1)]))


def labels(*objects):
    """From (name, box) or (name, box, difficult)."""
    difficult = np.array([len(each) > 2 and each[2] for each in objects], bool)
    return Labels(as_boxes([each[1] for each in objects]), [each[0] for each in objects], difficult)


def opener(gt_boxes, gt_classes, proposals, rows):
    """A training image in memory, whose layer fc7 has `rows` for the objects, then the proposals."""
    gt_boxes = as_boxes(gt_boxes)
    boxes = np.vstack([gt_boxes, as_boxes(proposals)])
    halves = {"fc7": np.asarray(rows, np.float16)}
    classes = np.array(gt_classes, int)
    return lambda: nullcontext(TrainingImage(gt_boxes, classes, boxes, Table(halves)))


def annotation(*objects, size=None):
    """VOC XML from (name, xmin, ymin, xmax, ymax)."""
    text = "<size><width>{}</width><height>{}</height></size>".format(*size) if size else ""
    for name, xmin, ymin, xmax, ymax in objects:
        text += (
            f"<object><name>{name}</name><bndbox><xmin>{xmin}</xmin><ymin>{ymin}</ymin>"
            f"<xmax>{xmax}</xmax><ymax>{ymax}</ymax></bndbox></object>"
        )
    return f"<annotation>{text}</annotation>"
