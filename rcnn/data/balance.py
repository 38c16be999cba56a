"""Halving a split so that every class is halved too: the R-CNN paper's val1 and val2."""

from collections.abc import Hashable, Sequence

import numpy as np
from scipy.sparse import csr_array

from rcnn.arrays import Array
from rcnn.data.labels import Labels

CANDIDATES = 20


def imbalances(images: Sequence[Labels], in_first: Array) -> dict[str, float]:
    """Return each class's relative imbalance, |a - b| / (a + b).

    The counts a and b are the class's objects in the two halves, and `in_first` is an (images,)
    mask of the first half.
    """
    counts, columns = _counts([labels.names for labels in images])
    relative = np.abs(np.where(in_first, 1, -1) @ counts) / counts.sum(0)
    return dict(sorted(zip(columns, relative.tolist(), strict=True)))


def balanced_halves(images: Sequence[Labels], seed: int) -> Array:
    """Split the images into class-balanced halves, and return an (images,) mask of the first.

    As in the R-CNN paper, several random candidates are improved by local search, and the one with
    the lowest maximum imbalance wins. Three kinds of count are balanced: each class's objects, each
    class's objects that are not difficult, and the images.
    """

    def kinds(labels: Labels) -> list[Hashable]:
        plain = labels.some(np.flatnonzero(~labels.difficult)).names
        return ["an image", *(("any", n) for n in labels.names), *(("plain", n) for n in plain)]

    counts, _ = _counts([kinds(labels) for labels in images])
    shares = csr_array(counts / counts.sum(0))
    random = np.random.default_rng(seed)
    candidates = [_local_search(shares, _random_split(images, random)) for _ in range(CANDIDATES)]
    return min(candidates, key=lambda signs: sorted(np.abs(signs @ shares))[::-1]) > 0


def _counts[Kind: Hashable](images: Sequence[Sequence[Kind]]) -> tuple[csr_array, list[Kind]]:
    """Return the (images, kinds) counts of each kind in each image, and each column's kind."""
    columns: dict[Kind, int] = {}
    places = [
        (row, columns.setdefault(kind, len(columns)))
        for row, kinds in enumerate(images)
        for kind in kinds
    ]
    shape = len(images), len(columns)
    return csr_array((np.ones(len(places)), np.reshape(places, (-1, 2)).T), shape), list(columns)


def _random_split(images: Sequence[Labels], random: np.random.Generator) -> Array:
    """Draw a candidate split, as +1 or -1 for each image.

    Sorting by class names puts similar images side by side, and each such pair is separated.
    """
    shuffled = random.permutation(len(images)).tolist()
    order = sorted(shuffled, key=lambda number: sorted(images[number].names))
    pairs = np.outer(random.choice([-1, 1], len(images) // 2 + 1), [1, -1])
    signs = np.empty(len(images))
    signs[order] = pairs.ravel()[: len(order)]
    return signs


def _local_search(shares: csr_array, signs: Array) -> Array:
    """Move the image that most lowers the sum of squared imbalances, until none does."""
    own = (shares * shares).sum(1)
    while True:
        gains = signs * (shares @ (signs @ shares)) - own
        if gains[best := gains.argmax()] <= 1e-12:
            return signs
        signs[best] *= -1
