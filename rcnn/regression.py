"""Bounding-box regression by ridge (R-CNN, appendix C).

The original also whitens the targets. That cancels out of the solution, so we only centre them.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
from sklearn.linear_model import ridge_regression

from rcnn.arrays import Array
from rcnn.boxes import encode, match
from rcnn.features.regions import Linear, convert
from rcnn.parallel import thread_map
from rcnn.settings import Bbox
from rcnn.training import PLAIN_JOB, Job, Opener, Scaled, scale_to_norm


def train_regressors(
    images: Sequence[Opener],
    classes: int,
    layers: str,
    settings: Bbox,
    job: Job = PLAIN_JOB,
) -> tuple[Linear, list[int]]:
    """A map to 4 deltas for each class, and each class's count of training pairs.

    With a shared ridge, each class learns only what that one leaves over, so a rare class falls
    back on it. Progress is reported once per image and once per class.
    """
    scaled = scale_to_norm(images, layers, settings.norm, job.workers)
    pieces = []
    budget = (settings.max_pairs or np.inf) / len(images)
    collect = partial(_pairs, scaled=scaled, min_overlap=settings.overlap, budget=budget)
    for piece in thread_map(collect, images, job.workers):
        pieces.append(piece)
        job.progress()
    rows, deltas, owners = map(np.concatenate, zip(*pieces, strict=True))
    del pieces

    fits = job.checkpoint.restore()
    if "shared" not in fits:
        fits["shared"] = np.zeros((rows.shape[1] + 1, 4), np.float32)
        if settings.shared_ridge:
            fits["shared"] = _ridge(rows, deltas, settings.shared_ridge, fits["shared"])
    for k in range(classes):
        job.checkpoint.offer(lambda: fits)
        if str(k) not in fits:
            own = owners == k
            fits[str(k)] = _ridge(rows[own], deltas[own], settings.ridge, fits["shared"])
        job.progress()
    joined = np.hstack([fits[str(k)] for k in range(classes)])
    regressors = Linear(joined[:-1] * scaled.factors[:, None], joined[-1])
    return regressors, np.bincount(owners, minlength=classes).tolist()


def _pairs(opener: Opener, scaled: Scaled, min_overlap: float, budget: float) -> tuple[Array, ...]:
    with opener() as image:
        index = np.flatnonzero(image.near_objects(min_overlap, budget).any(0))
        _, nearest = match(image.boxes[index], image.gt_boxes)
        deltas = encode(image.boxes[index], image.gt_boxes[nearest])
        return scaled.rows(image, index), deltas, image.gt_classes[nearest]


def _ridge(rows: Array, deltas: Array, penalty: float, start: Array) -> Array:
    """(D + 1, 4) weights, the last row for a constant 1: `start`, plus a fit to its errors."""
    if not len(rows):
        return start
    inputs = convert(np.pad(rows, ((0, 0), (0, 1)), constant_values=1), np.float32)
    errors = deltas - inputs @ start
    mean = errors.mean(0)
    weights = ridge_regression(inputs, errors - mean, penalty, solver="cholesky").T
    weights[-1] += mean
    return start + weights
