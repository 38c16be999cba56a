"""Grouping the images that show one scene: frames of a clip, bursts, and edited copies.

Two images are near-duplicates if their fine detail correlates once they are aligned, which allows
for a pan, a zoom, a tilt, a mirror and other lighting. A group is all that such pairs connect.
Aligning is slow, so each image is tried only against its nearest neighbours by cheap descriptors.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple, Self

import cv2
import numpy as np

from rcnn.arrays import Array, Pixels
from rcnn.data.decoding import decode
from rcnn.data.disjoint_sets import DisjointSets
from rcnn.runtime.parallel import thread_map

SIDE = 48  # the side of a thumbnail, in pixels
LEAST_SIDE = 2 * SIDE  # Decoding at this size or more makes a thumbnail independent of the format.
MARGIN = 10  # the longest shift between two thumbnails, in their pixels
PROMISING = 0.45  # the correlation after a shift alone from which an affine alignment is tried
ALIKE_OVERALL, ALIKE_LOCALLY = 0.6, 0.75  # the correlations that it must then reach
BLANK = 12  # the most that grey levels vary along a bar of a letterbox
FAINT = 0.1  # Detail under this many grey levels is ignored.
SAME = 0.93  # the correlation of one view with itself a moment later
BACKGROUND = 0.3  # the share of a fixed camera's view that must be the same
DRIFT = 2  # the longest shift between two mostly plain images
NEIGHBOURS = 4  # the candidates for an image, by each descriptor in each round
ROUNDS = 8
LEAF, TREES = 8192, 4  # More descriptors than a leaf holds are searched in random projection trees.
ECC_STOP = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 12, 0.003
WINDOW = cv2.createHanningWindow((SIDE, SIDE), cv2.CV_32F) ** 0.5


class View(NamedTuple):
    """A thumbnail in float32, ready to be compared."""

    levels: Array
    detail: Array  # band-passed, and of even contrast throughout
    is_plain: bool  # Most of it has no detail at all.

    @classmethod
    def of(cls, thumb: Array) -> Self:
        """Prepare a (SIDE, SIDE) uint8 thumbnail for comparing."""
        band = _band(levels := thumb.astype(np.float32), 3)
        is_plain = np.count_nonzero(np.abs(cv2.Laplacian(levels, -1)) > 2) < SIDE**2 / 4
        return cls(levels, band / (np.sqrt(_blur(band**2, 4)) + 2), bool(is_plain))

    def mirrored(self) -> Self:
        return self._replace(levels=cv2.flip(self.levels, 1), detail=cv2.flip(self.detail, 1))


def thumbnail(image: Pixels) -> Array:
    """Shrink an image to (SIDE, SIDE) uint8 grey levels.

    A letterbox is cut off first, because unrelated images would share it.
    """
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    rows, columns = (np.ptp(grey, axis=axis) <= BLANK for axis in (1, 0))
    if not (rows.any() and columns.any()):  # With both, it is an object on a plain background.
        top, left = _bar(rows), _bar(columns)
        grey = grey[top : -top or None, left : -left or None]
    return cv2.resize(grey, (SIDE, SIDE), interpolation=cv2.INTER_AREA)


def read_thumbnail(path: str) -> Array:
    return thumbnail(decode(path, LEAST_SIDE).pixels)


def _bar(is_blank: Array) -> int:
    """Return the thickness of the blank bars at both ends of an axis, or 0 if they are unequal."""
    first, last = int(is_blank.argmin()), int(is_blank[::-1].argmin())
    return min(first, last) if abs(first - last) <= 1 + len(is_blank) // 40 else 0


def group_near_duplicates(thumbnails: Sequence[Array], workers: int = 1) -> list[list[int]]:
    """Return the indices of each group of two or more near-duplicates."""
    # Sorting the thumbnails and dropping exact copies makes the result independent of their order.
    distinct, places = _distinct(thumbnails)
    labels, members = _group_labels(distinct, workers), defaultdict(list)
    for image, place in enumerate(places):
        members[labels[place]].append(image)
    return [each for each in members.values() if len(each) > 1]


def _distinct(thumbnails: Sequence[Array]) -> tuple[list[Array], list[int]]:
    """Return the distinct thumbnails in the order of their bytes, and each image's place there."""
    by_key = dict(zip(keys := [each.tobytes() for each in thumbnails], thumbnails, strict=True))
    places = {key: place for place, key in enumerate(sorted(by_key))}
    return [by_key[key] for key in places], [places[key] for key in keys]


def _group_labels(thumbnails: Sequence[Array], workers: int) -> list[int]:
    """Return a number for each thumbnail that is the same throughout its group."""
    if not (count := len(thumbnails)):
        return []
    joined, descriptors = DisjointSets[int](), _all_descriptors(thumbnails)
    tried = np.empty(0, int)  # A pair is held as one number, first × count + second.
    groups, growing = np.arange(count), np.ones(count, bool)
    # A burst's frames are each other's nearest neighbours, so a group that grew searches again.
    for _ in range(ROUNDS):
        found = [_nearest(each, groups, growing) for each in descriptors]
        pairs = np.setdiff1d(np.concatenate(found) @ [count, 1], tried)
        tried = np.concatenate([tried, pairs])
        batches = np.array_split(np.c_[np.divmod(pairs, count)], 1 + len(pairs) // 256)
        for matches in thread_map(partial(_matching, thumbnails), batches, workers):
            for pair in matches:
                joined.join(*pair)
        before, groups = groups, np.array([joined.root(image) for image in range(count)])
        if not (growing := np.isin(groups, groups[groups != before])).any():
            break
    return groups.tolist()


def _all_descriptors(thumbnails: Sequence[Array]) -> list[Array]:
    """Return each kind of descriptor as standardised rows. The layouts' mirrors follow them."""
    kinds = np.dtype([("", each.dtype, each.shape) for each in _descriptors(thumbnails[0])])
    table = np.fromiter(map(_descriptors, thumbnails), kinds, len(thumbnails))
    layouts, spectra, signs = table["f0"], table["f1"], table["f2"]
    with_mirrors = np.concatenate([layouts, layouts[:, :, ::-1]])
    return [*map(_standardised, (with_mirrors, spectra - spectra.mean(0), signs))]


def _descriptors(thumb: Array) -> tuple[Array, Array, Array]:
    """Return the layout of light and dark, the spectrum of the detail, and the detail's signs.

    A shift does not change the spectrum, and a large moving subject leaves most signs as they are.
    """
    view = View.of(thumb)
    layout = cv2.resize(_blur(view.levels, 2.5), (8, 8), interpolation=cv2.INTER_AREA)
    spectrum = np.abs(np.fft.rfft2(view.detail * WINDOW))[np.r_[:8, -7:0], :8]
    return layout, spectrum / (np.linalg.norm(spectrum) or 1), np.sign(view.detail[1::3, 1::3])


def _standardised(descriptors: Array) -> Array:
    rows = descriptors.reshape(len(descriptors), -1).astype(np.float32)
    rows -= rows.mean(1, keepdims=True)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-6)
    return rows


def _nearest(rows: Array, groups: Array, growing: Array) -> Array:
    """Return (P, 2) pairs of each `growing` image with its nearest neighbours in other groups.

    With N images, descriptor row i belongs to image i mod N, so mirrored copies can follow the
    rest. However many trees are searched, an image gets `NEIGHBOURS` pairs at most.
    """
    count, random, trees = len(groups), np.random.default_rng(0), TREES if len(rows) > LEAF else 1
    found = np.full((count, trees * NEIGHBOURS), -1)
    nearness = np.full(found.shape, -np.inf, np.float32)
    for columns in np.arange(found.shape[1]).reshape(trees, -1):
        for leaf in _leaves(rows, np.arange(len(rows)), random):
            images = leaf % count
            queries = leaf[(leaf < count) & growing[images]]
            similarity = rows[queries] @ rows[leaf].T
            similarity[groups[queries, None] == groups[images]] = -np.inf
            for column in columns:
                best = np.arange(len(queries)), similarity.argmax(1)
                is_new = (found[queries, : columns[0]] != leaf[best[1], None]).all(1)
                found[queries, column] = leaf[best[1]]
                nearness[queries[is_new], column] = similarity[best][is_new]
                similarity[best] = -np.inf
    chosen = np.arange(count)[:, None], np.argsort(-nearness, kind="stable")[:, :NEIGHBOURS]
    pairs = np.stack(np.broadcast_arrays(chosen[0], found[chosen] % count), axis=2)
    return np.sort(pairs[nearness[chosen] > -np.inf])


def _leaves(rows: Array, index: Array, random: np.random.Generator) -> Iterator[Array]:
    """Halve `index` along random directions until each part is small enough to search whole."""
    if len(index) <= LEAF:
        yield index
        return
    start, end = rows[random.choice(index, 2, replace=False)]
    for half in np.array_split(index[np.argsort(rows[index] @ (end - start), kind="stable")], 2):
        yield from _leaves(rows, half, random)


def _matching(thumbnails: Sequence[Array], pairs: Array) -> list[list[int]]:
    """Return those of the (P, 2) `pairs` of indices whose thumbnails are near-duplicates."""
    views = {image: View.of(thumbnails[image]) for image in np.unique(pairs).tolist()}

    def match(a: View, b: View) -> bool:
        if a.is_plain or b.is_plain:  # Freely aligned, any two birds in a clear sky would match.
            return _has_only_drifted(a, b)
        is_in_place = np.vdot(a.detail, b.detail) > BACKGROUND / 2 * np.vdot(a.detail, a.detail)
        if is_in_place and _agreeing_share(a, b, np.eye(2, 3), SAME) > BACKGROUND:
            return True
        return _match_once_aligned(a, b) or _match_once_aligned(a, b.mirrored())

    return [pair for pair in pairs.tolist() if match(*(views[image] for image in pair))]


def _has_only_drifted(a: View, b: View) -> bool:
    """Tell whether two views differ only by a short shift, which is tried in half pixels."""
    first, second = (cv2.resize(view.detail, None, fx=2, fy=2) for view in (a, b))
    shifts = cv2.matchTemplate(np.pad(second, 2 * DRIFT, "edge"), first, cv2.TM_CCORR_NORMED)
    return bool(shifts.max() > SAME and abs(a.levels.mean() - b.levels.mean()) < BLANK)


def _match_once_aligned(a: View, b: View) -> bool:
    centre = a.detail[MARGIN:-MARGIN, MARGIN:-MARGIN]
    _, best, _, (x, y) = cv2.minMaxLoc(cv2.matchTemplate(b.detail, centre, cv2.TM_CCOEFF_NORMED))
    if best < PROMISING:
        return False
    shift = np.array([[1, 0, x - MARGIN], [0, 1, y - MARGIN]], np.float32)
    try:
        correlation, warp = cv2.findTransformECC(
            a.detail, b.detail, shift, cv2.MOTION_AFFINE, ECC_STOP, None, 1
        )
    except cv2.error:  # The alignment diverged.
        return False
    # One strong edge, such as a horizon, can dominate the correlation, so most places must agree.
    return correlation > ALIKE_OVERALL and _agreeing_share(a, b, warp, ALIKE_LOCALLY) > 0.5


def _agreeing_share(a: View, b: View, warp: Array, least: float) -> float:
    """Return the share of the detailed places that correlate by more than `least` after `warp`."""
    inverse = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    aligned = cv2.warpAffine(_band(b.levels, 1.4), warp, (SIDE, SIDE), flags=inverse)
    own = _band(a.levels, 1.4)
    counted = (aligned != 0) & (np.maximum(np.abs(own), np.abs(aligned)) > FAINT)
    local = _blur(own * aligned, 1.5) / np.sqrt(_blur(own**2, 1.5) * _blur(aligned**2, 1.5) + 1e-6)
    return float((local[counted] > least).mean()) if counted.any() else 0


def _band(levels: Array, coarsest: float) -> Array:
    return _blur(levels, 0.7) - _blur(levels, coarsest)


def _blur(values: Array, sigma: float) -> Array:
    return cv2.GaussianBlur(values, (0, 0), sigma)
