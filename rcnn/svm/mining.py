"""One linear SVM per class, by hard negative mining (R-CNN, section 2.3).

Images stream past, each scored for all classes by one matrix product. Only the working sets stay in
memory, and their size follows the support vectors, not the proposals.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from rcnn.arrays import Array
from rcnn.features.regions import Linear
from rcnn.parallel import thread_map
from rcnn.settings import Svm
from rcnn.svm.working_set import WorkingSet
from rcnn.training import Opener, Progress, Scaled, scale_to_norm


def train_svms(
    images: Sequence[Opener],
    classes: int,
    layers: str,
    settings: Svm,
    workers: int = 1,
    progress: Progress = lambda: None,
) -> tuple[Linear, list[dict[str, Any]]]:
    """The SVMs and a report on each. `progress` is called `passes + 1` times per image.

    A class without positives or without negatives gets no SVM: it scores minus infinity.
    """
    scaled = scale_to_norm(images, layers, settings.norm, workers)
    sets = [
        WorkingSet(rows, settings)
        for rows in _positives(images, classes, scaled, settings, workers, progress)
    ]
    for _ in range(settings.passes):
        for numbers in _rounds(len(images), settings.round_images):
            miners = _joined(sets, scaled, [bool(each.report["positives"]) for each in sets])
            mine = partial(_hard_negatives, scaled=scaled, svms=miners, settings=settings)
            found = thread_map(mine, (images[number] for number in numbers), workers)
            for number, (index, rows, hard) in zip(numbers, found, strict=True):
                for k in np.flatnonzero(hard.any(0)):
                    sets[k].add(rows[hard[:, k]], (number << 32) + index[hard[:, k]])
                progress()
            due = [each for each in sets if each.is_due(last_call=numbers.stop == len(images))]
            list(thread_map(WorkingSet.refit, due, workers))
    return _joined(sets, scaled, [each.fitted for each in sets]), [each.report for each in sets]


def _rounds(images: int, longest: int) -> Iterator[range]:
    """Image numbers in rounds that start short, while nearly every negative is hard."""
    start = 0
    while start < images:
        stop = min(start + min(max(start, 1), longest), images)
        yield range(start, stop)
        start = stop


def _joined(sets: Sequence[WorkingSet], scaled: Scaled, active: Sequence[bool]) -> Linear:
    weights = np.stack([each.plane.weights * scaled.factors for each in sets], axis=1)
    bias = np.where(active, [each.plane.bias for each in sets], -np.inf)
    return Linear(weights, bias.astype(np.float32))


def _positives(
    images: Sequence[Opener],
    classes: int,
    scaled: Scaled,
    settings: Svm,
    workers: int,
    progress: Progress,
) -> Iterator[Array]:
    def collect(opener: Opener) -> tuple[Array, Array]:
        with opener() as image:
            positive = image.class_overlaps(classes) > settings.positive_overlap
            positive[np.arange(len(image.gt_classes)), image.gt_classes] = True
            index = np.flatnonzero(positive.any(1))
            return scaled.rows(image, index), positive[index]

    pieces = [[np.empty((0, len(scaled.factors)), np.float16)] for _ in range(classes)]
    for rows, positive in thread_map(collect, images, workers):
        for k in np.flatnonzero(positive.any(0)):
            pieces[k].append(rows[positive[:, k]])
        progress()
    while pieces:
        yield np.concatenate(pieces.pop(0))


def _hard_negatives(
    opener: Opener, scaled: Scaled, svms: Linear, settings: Svm
) -> tuple[Array, Array, Array]:
    """The n boxes that are hard for some class: their indices, their rows, and an (n, K) mask."""
    with opener() as image:
        negative = image.class_overlaps(len(svms.bias)) < settings.negative_overlap
        hard = negative & (svms(image.features, scaled.layers) > settings.hard_score)
        index = np.flatnonzero(hard.any(1))
        return index, scaled.rows(image, index), hard[index]
