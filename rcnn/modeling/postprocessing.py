"""What follows any head: rescoring, ranking, per-class NMS, box voting and probabilities.

It works on arrays, and on the tensors of a graph that is being exported.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple, Self

from rcnn.arrays import Array, Boxes, Values, as_type, constant, library_of
from rcnn.ops.nms import nms, overlap_with_better, vote
from rcnn.runtime.loops import over_spans
from rcnn.settings import Detect, Settings

CERTAIN = -1e-7  # A softmax in float32 cannot tell a higher log-probability from 0.
LEAST_LOGIT = -700  # The exponential of any more than its opposite would overflow.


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
        logits = self.slopes[classes] * as_type(margins, "float64") + self.shifts[classes]
        return 1 / (1 + library_of(logits).exp(-logits.clip(LEAST_LOGIT)))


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
        order = _by_class_and_score(self.classes, self.scores)
        if not rules.caps_after_nms and rules.candidates:
            order = order[_places_in_class(self.classes[order]) < rules.candidates]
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
    columns = scored.boxes, scored.scores, scored.proposals
    boxes, scores, kept = _over_classes(partial(_suppressed, rules), scored.classes, *columns)
    if rules.per_image:
        best_first = library_of(scores).argsort(-scores, stable=True)
        kept[best_first] = _first_few(kept[best_first], rules.per_image)
    found = Candidates(boxes, scores, scored.classes, kept)
    return found.survivors() if rules.caps_after_nms else found


def with_margins(found: Candidates, method: str) -> Candidates:
    """Give the scores of that `head.method` as margins. A softmax's margin is its log-odds."""
    if method == "svm":
        return found
    library, scores = library_of(found.scores), as_type(found.scores, "float64").clip(max=CERTAIN)
    return found._replace(scores=scores - library.log(1 - library.exp(scores)))


def with_probabilities(found: Candidates, method: str, sigmoids: Sigmoids | None) -> Candidates:
    """Turn the scores into probabilities. Without `sigmoids`, these are the softmax's own."""
    if sigmoids is None:
        return found._replace(scores=library_of(found.scores).exp(as_type(found.scores, "float64")))
    return found._replace(scores=sigmoids(with_margins(found, method).scores, found.classes))


def final(scored: Scored, settings: Settings, sigmoids: Sigmoids | None) -> tuple[Array, ...]:
    """Return the boxes, probabilities and classes that ranked detections come to, best first."""
    found = per_class_nms(scored, settings.detect).survivors()
    boxes, scores, classes, _ = with_probabilities(found, settings.head.method, sigmoids)
    best_first = library_of(scores).argsort(-scores, stable=True)
    return boxes[best_first], scores[best_first], classes[best_first]


def _suppressed(rules: Detect, boxes: Any, scores: Any, proposals: Any) -> tuple[Array, ...]:
    """Return one class's new boxes and scores, best first, and a mask of the survivors."""
    library, kept = library_of(boxes), nms(proposals if rules.nms_first else boxes, rules.nms)
    boxes, scores, index = boxes * 1, scores * 1, library.where(kept)[0]  # Those two are copies.
    if rules.vote < 1:
        boxes[index] = vote(boxes, scores, kept, rules.vote)
    if rules.soft_nms:
        scores[index] = scores[index] - rules.soft_nms * overlap_with_better(boxes[index])
        order = library.argsort(-scores, stable=True)
        boxes, scores, kept = boxes[order], scores[order], kept[order]
    is_capped = rules.caps_after_nms and rules.candidates
    return boxes, scores, _first_few(kept, rules.candidates) if is_capped else kept


def _over_classes(
    function: Callable[..., tuple[Array, ...]], sorted_classes: Array, *columns: Array
) -> tuple[Array, ...]:
    """Call `function` on each class's rows of the columns, or once if there are no rows."""
    library = library_of(sorted_classes)
    changes = library.where(sorted_classes[1:] != sorted_classes[:-1])[0] + 1
    ends = constant([0, sorted_classes.shape[0]], changes)
    starts, stops = map(library.concatenate, ([ends[:1], changes], [changes, ends[1:]]))
    return over_spans(lambda own: function(*(each[own] for each in columns)), starts, stops)


def _places_in_class(sorted_classes: Array) -> Array:
    arange = library_of(sorted_classes).arange
    return _over_classes(lambda own: (arange(own.shape[0]),), sorted_classes, sorted_classes)[0]


def _by_class_and_score(classes: Array, scores: Array) -> Array:
    argsort = partial(library_of(scores).argsort, stable=True)
    order = argsort(-scores)
    return order[argsort(classes[order])]


def _first_few(mask: Array, count: int) -> Array:
    """Return the mask with only its first `count` true entries left."""
    return mask & (as_type(mask, "int64").cumsum(0) <= count)
