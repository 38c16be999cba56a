"""What a batch of windows should teach. It is worked out on the host, in arrays of fixed shapes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from rcnn.arrays import Array, Boxes
from rcnn.modeling.two_stream.rpn import LEVEL_STRIDES, TYPICAL_CELLS
from rcnn.ops.boxes import areas, as_boxes, centres, sides
from rcnn.ops.padding import padded
from rcnn.settings.learning import Train
from rcnn.training.two_stream.lessons import Lesson

NEIGHBOURS = np.mgrid[-1:2, -1:2].reshape(2, 9).T
# A positive cell's weight is a Gaussian of its distance from the object's centre, in shares of the
# object's sides, and from the object's ideal level.
CENTRE_DEVIATION, LEVEL_DEVIATION, LEAST_WEIGHT = 0.2, 0.7, 0.1
# The heads see jittered objects. Each is given a deviation in these ranges, as a share of a side.
REGION_JITTER, EDGE_JITTER, MOST_JITTER = (0.02, 0.25), (0.03, 0.14), 0.4
EDGE_BOXES = 10  # for each window
FULL_WINDOW = 4  # A window with fewer objects repeats them more, so its edge boxes weigh less.
FILLER = as_boxes([0, 0, 32, 32])  # This stands in where a window has nothing to draw from.


class Targets(NamedTuple):
    """Each field has a row for each window, padded with zeros."""

    objects: Tensor  # (B, M, 4)
    labels: Tensor  # (B, M) each class's index plus one
    crowds: Tensor  # (B, C, 4) regions in which nothing is known to be background
    cells: Tensor  # (B, P) the RPN's positive cells
    cell_objects: Tensor  # (B, P, 4)
    cell_weights: Tensor  # (B, P)
    regions: Tensor  # (B, R, 4) jittered objects, and then any given proposals
    edge_boxes: Tensor  # (B, E, 4) jittered objects
    edge_objects: Tensor  # (B, E, 4)
    edge_weights: Tensor  # (B, E)
    is_mirrored: Tensor  # (B, 1)

    def to(self, device: torch.device) -> "Targets":
        return Targets(*(each.to(device) for each in self))


def batch_targets(
    lessons: Sequence[Lesson], class_weights: Array, train: Train, random: Generator
) -> Targets:
    padded_hw = np.max([each.window.input_hw for each in lessons], 0)
    rows = (_targets(each, padded_hw, class_weights, train, random) for each in lessons)
    return Targets(*(padded([*map(torch.tensor, each)]) for each in zip(*rows, strict=True)))


def jittered_count(train: Train) -> int:
    """Return how many of a window's regions are jittered objects. Proposals make up the rest."""
    return max(round(train.regions * train.foreground), 1)


def positive_cells(boxes: Boxes, input_hw: Array) -> tuple[Array, Array, Array]:
    """Return the RPN's cells that are to find an object, the object of each, and its weight.

    They are those round the object's centre on the two levels nearest its size. Its best cell has a
    weight of 1, and a cell that several objects want goes to the one that it suits best.
    """
    strides = np.array(LEVEL_STRIDES)
    grids = -(-input_hw[::-1] // strides[:, None])
    firsts = grids.prod(1).cumsum() - grids.prod(1)
    ideal = np.log2(np.sqrt(areas(boxes)) / (TYPICAL_CELLS * strides[0])).clip(0, len(strides) - 1)

    # The axes are now the objects, their two levels, and the nine cells.
    levels = np.stack([np.floor(ideal), np.ceil(ideal)], 1).astype(int)[..., None]
    stride, centre = strides[levels][..., None], centres(boxes)[:, None, None]
    cells = (centre // stride).astype(int) + NEIGHBOURS
    offsets = ((cells + 0.5) * stride - centre) / np.maximum(
        sides(boxes)[:, None, None], 2 * stride
    )
    distances = ((offsets / CENTRE_DEVIATION) ** 2).sum(3)
    distances += ((levels - ideal[:, None, None]) / LEVEL_DEVIATION) ** 2
    weights = np.exp(-distances / 2) * ((cells >= 0) & (cells < grids[levels])).all(3)
    weights /= weights.max((1, 2), keepdims=True)

    numbers = firsts[levels] + cells[..., 1] * grids[levels][..., 0] + cells[..., 0]
    is_positive = weights > LEAST_WEIGHT
    numbers, owners, weights = numbers[is_positive], is_positive.nonzero()[0], weights[is_positive]
    order = np.argsort(-weights, kind="stable")
    best = order[np.unique(numbers[order], return_index=True)[1]]
    return numbers[best], owners[best], weights[best].astype(np.float32)


def _targets(
    lesson: Lesson, padded_hw: Array, class_weights: Array, train: Train, random: Generator
) -> tuple[Array, ...]:
    boxes, classes, is_partial, crowds = lesson.objects

    def draw(count: int) -> Boxes:
        """Sample systematically, so that every object gets its share even of a few draws."""
        if not len(boxes):
            return FILLER.repeat(count, 0)
        totals = class_weights[classes].cumsum()
        return boxes[totals.searchsorted((np.arange(count) + random.random()) / count * totals[-1])]

    regions = _jittered(draw(jittered_count(train)), REGION_JITTER, random)
    if lesson.proposals is not None:
        pool = lesson.proposals if len(lesson.proposals) else regions
        regions = np.vstack([regions, random.choice(pool, train.regions - len(regions))])
    cells, owners, weights = positive_cells(boxes, padded_hw)
    edge_objects = draw(EDGE_BOXES)
    return (
        *(boxes, classes + 1, as_boxes([-1e4, -1e4, 1e4, 1e4]) if is_partial else crowds),
        *(cells, boxes[owners], weights, regions),
        *(_jittered(edge_objects, EDGE_JITTER, random), edge_objects),
        np.full(EDGE_BOXES, min(len(boxes) / FULL_WINDOW, 1) ** 0.5, np.float32),
        np.array([lesson.window.view.is_mirrored], np.float32),
    )


def _jittered(boxes: Boxes, deviations: tuple[float, float], random: Generator) -> Boxes:
    shares = random.normal(size=boxes.shape) * random.uniform(*deviations, (len(boxes), 1))
    return as_boxes(boxes + np.tile(sides(boxes), 2) * shares.clip(-MOST_JITTER, MOST_JITTER))
