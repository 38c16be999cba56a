"""What follows any head: rescoring, ranking, per-class NMS, box voting and probabilities."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from rcnn.arrays import Array, Boxes, Values
from rcnn.ops.nms import nms, overlap_with_better, vote
from rcnn.settings import Detect

CERTAIN = -1e-7  # A softmax in float32 cannot tell a higher log-probability from 0.


class Sigmoids(NamedTuple):
    """Each class's sigmoid from a margin to a probability.

    Both fields are (K,). The slopes are positive, so the ranking within a class is kept.
    """

    slopes: Array
    shifts: Array

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Array]) -> Self | None:
        """Read the sigmoids from a model's tensors, or return None if it is not calibrated."""
        names = "sigmoids.slopes", "sigmoids.shifts"
        return cls(*(tensors[name] for name in names)) if names[0] in tensors else None

    def __call__(self, margins: Array, classes: Array) -> Array:
        """Return the (N,) probabilities, in float64 so that high scores stay distinct."""
        logits = self.slopes[classes] * margins.astype(np.float64) + self.shifts[classes]
        return np.exp(-np.logaddexp(0, -logits))


class Scored(NamedTuple):
    """One image's N detections before NMS, with (N, 4) boxes in the image's pixels.

    `ranked` sorts them by class, and best first within each class, as `per_class_nms` needs.
    """

    boxes: Boxes
    scores: Array  # an SVM's margin, or the logarithm of a softmax's probability
    classes: Array
    proposals: Boxes  # each box before regression
    first_scores: Array  # each score before regression

    def before_regression(self, rules: Detect) -> "Scored":
        """Return the ranked detections as they would be without box regression."""
        return self._replace(boxes=self.proposals, scores=self.first_scores).ranked(rules)

    def ranked(self, rules: Detect) -> "Scored":
        """Sort by class and falling score, and apply the per-class cap if it comes before NMS."""
        order = np.lexsort((-self.scores, self.classes))
        if not rules.caps_after_nms:
            order = order[_among_the_best(self.classes[order], rules.candidates)]
        return Scored(*(column[order] for column in self))


class Candidates(NamedTuple):
    """One image's detections after per-class NMS.

    `boxes` is (N, 4) in the image's pixels, and the (N,) mask `kept` marks the survivors.
    """

    boxes: Boxes
    scores: Array
    classes: Array
    kept: Array

    def survivors(self) -> "Candidates":
        return Candidates(*(column[self.kept] for column in self))


class Detections(NamedTuple):
    """The final detections for one image, best first.

    `boxes` is (N, 4) in the image's pixels, and `names` holds the class names. A detector's scores
    are probabilities.
    """

    boxes: Boxes
    scores: Array
    names: list[str]


def rescore(
    head: Callable[[Values], tuple[Values, Any]], regressed: Values, first_scores: Values
) -> tuple[Values, Any]:
    """Run the head again on the regressed boxes, and average its scores with the first ones.

    `head` returns scores and new deltas. The deltas are returned unchanged, after the mean scores.
    """
    scores, deltas = head(regressed)
    return (first_scores + scores) / 2, deltas


def per_class_nms(scored: Scored, rules: Detect) -> Candidates:
    """Apply NMS, box voting and Soft-NMS within each class, and then the caps."""
    boxes, scores, classes = scored.boxes.copy(), scored.scores.copy(), scored.classes
    nms_boxes = scored.proposals if rules.nms_first else scored.boxes
    kept = np.zeros(len(boxes), bool)
    for number in np.unique(classes):
        own = slice(*np.searchsorted(classes, [number, number + 1]))
        kept[own] = nms(nms_boxes[own], rules.nms)
        if rules.vote < 1:
            boxes[own][kept[own]] = vote(boxes[own], scores[own], kept[own], rules.vote)
        if rules.soft_nms:
            scores[own][kept[own]] -= rules.soft_nms * overlap_with_better(boxes[own][kept[own]])
    if rules.soft_nms:
        order = np.lexsort((-scores, classes))
        boxes, scores, kept = boxes[order], scores[order], kept[order]
    if rules.caps_after_nms:
        kept[kept] = _among_the_best(classes[kept], rules.candidates)
    if rules.per_image:
        best_first = np.flatnonzero(kept)[np.argsort(-scores[kept], kind="stable")]
        kept[best_first[rules.per_image :]] = False
    found = Candidates(boxes, scores, classes.astype(np.int32), kept)
    return found.survivors() if rules.caps_after_nms else found


def with_margins(found: Candidates, method: str) -> Candidates:
    """Give the scores of that `head.method` as margins. A softmax's margin is its log-odds."""
    if method == "svm":
        return found
    scores = found.scores.astype(np.float64).clip(max=CERTAIN)
    return found._replace(scores=scores - np.log(-np.expm1(scores)))


def with_probabilities(found: Candidates, method: str, sigmoids: Sigmoids | None) -> Candidates:
    """Turn the scores into probabilities. Without `sigmoids`, these are the softmax's own."""
    if sigmoids is None:
        return found._replace(scores=np.exp(found.scores.astype(np.float64)))
    return found._replace(scores=sigmoids(with_margins(found, method).scores, found.classes))


def _among_the_best(sorted_classes: Array, limit: int) -> Array:
    """Return a mask of the first `limit` entries of each class. A limit of 0 keeps them all."""
    places = np.arange(len(sorted_classes)) - np.searchsorted(sorted_classes, sorted_classes)
    return places < (limit or np.inf)
