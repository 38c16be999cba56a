"""The devkit's rule: one confusion matrix, truth by prediction, over all pixels but the void."""

import numpy as np

from rcnn.arrays import Array


def confusion(labels: Array, pixels: Array) -> Array:
    """From each atom's label, and its (atoms, labels) true `pixels`."""
    matrix = np.zeros((pixels.shape[1],) * 2, np.int64)
    np.add.at(matrix.T, labels, pixels)
    return matrix


def class_ious(matrix: Array) -> Array:
    """NaN for a label that is neither true nor predicted anywhere."""
    union = matrix.sum(0) + matrix.sum(1) - matrix.diagonal()
    return np.divide(matrix.diagonal(), union, out=np.full(len(union), np.nan), where=union > 0)


def mean_iou(matrix: Array) -> float:
    return float(np.nanmean(class_ious(matrix))) if matrix.any() else 0.0
