"""Which images, regions and anchors a step learns from.

Every random choice follows from the seed and the step's number, so a resumed run needs no
generator's state, and steps can be prepared in any order.
"""

from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from rcnn.arrays import Array, Boxes
from rcnn.data.labels import Objects
from rcnn.ops.boxes import match
from rcnn.settings.learning import Learning

BACKGROUND, IGNORED = 0, -1  # A foreground label is the class's index plus one.


class Example(NamedTuple):
    """A training image, whose contents are read on demand."""

    name: str
    read: Callable[[], Any]  # its pixels or its cached maps
    objects: Callable[[], Objects]
    proposals: Callable[[], Boxes] | None  # None if an RPN supplies the RoIs
    repeats: int = 1  # An epoch shows it this often, or for 0 never, in the same number of steps.


def repeated(examples: Iterable[Example]) -> list[Example]:
    """List the images of one epoch."""
    return [example for example in examples for _ in range(example.repeats)]


def image_at(place: int, images: int, seed: int) -> int:
    """Return the index of the image at `place` in an endless run of epochs, each shuffled anew."""
    epoch, within = divmod(place, images)
    return int(_shuffled(images, seed, epoch)[within])


@lru_cache(maxsize=4)
def _shuffled(images: int, seed: int, epoch: int) -> Array:
    return np.random.default_rng([seed, epoch]).permutation(images)


def label_rois(boxes: Boxes, objects: Objects, settings: Learning) -> tuple[Array, Array]:
    """Return each box's label, and the index of the object with which it has the highest IoU.

    A box is foreground from an IoU of `foreground_overlap`, background from `background_overlap`,
    and ignored below that. A partially labelled image has no background, nor has a crowd region.
    """
    ious, nearest = match(boxes, objects.boxes)
    labels = np.where(objects.may_be_unlabelled(boxes), IGNORED, BACKGROUND)
    if len(objects.boxes):  # An image without objects would otherwise teach nothing.
        labels[ious < settings.background_overlap] = IGNORED
    positive = ious >= settings.foreground_overlap
    labels[positive] = objects.classes[nearest[positive]] + 1
    return labels, nearest


def sample(labels: Array, count: int, foreground: float, random: Generator) -> Array:
    """Sample up to `count` indices of `labels` without replacement, the foreground ones first.

    Foreground takes up to the fraction `foreground` of `count`, and background fills the rest.
    """
    positives, negatives = np.flatnonzero(labels > BACKGROUND), np.flatnonzero(labels == BACKGROUND)
    num_fg = min(len(positives), max(1, round(count * foreground)))
    positives = random.choice(positives, num_fg, replace=False)
    negatives = random.choice(negatives, min(len(negatives), count - num_fg), replace=False)
    return np.concatenate([positives, negatives])
