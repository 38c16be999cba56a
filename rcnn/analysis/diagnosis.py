"""Every figure of the report that follows from the labels, proposals and detections."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from statistics import fmean
from typing import NamedTuple

import numpy as np

from rcnn.analysis.errors import NO_ERROR, TYPES, Errors, counts_by_rank, error_types
from rcnn.analysis.sensitivity import sensitivity
from rcnn.arrays import Array, Boxes
from rcnn.boxes import iou, sides
from rcnn.dataset.labels import Labels
from rcnn.results import ClassResults
from rcnn.scoring import HIT, IGNORED, MISS, Judged, average_precision, judge
from rcnn.settings import THRESHOLD, Settings

OVERLAPS = [percent / 100 for percent in range(50, 100, 5)]
SMALL = 30  # percent of each class's objects


class Traits(NamedTuple):
    """Of each of a class's objects."""

    truncated: Array
    first_proposal: Array  # the rank of the first that covers it, or infinity
    best_proposal: Array  # the best overlap among those that the detector was given


class Diagnosis:
    def __init__(
        self,
        truth: Mapping[str, Labels],
        results: Mapping[str, ClassResults],
        truncated: Iterable[list[bool]],
        proposals: Iterable[Boxes],
        settings: Settings,
    ) -> None:
        """`truncated` and `proposals` go by image, and the latter has all of them."""
        self.truth, self.settings, self.overlap = truth, settings, settings.evaluate.overlap
        self.judged = judge(truth, results, settings.evaluate)
        self.scored = {name: each for name, each in self.judged.items() if each.wanted}
        self._by_image = zip(truth.values(), truncated, proposals, strict=True)

    @cached_property
    def errors(self) -> dict[str, Errors]:
        return error_types(self.judged, self.overlap, self.settings.report.similar)

    @cached_property
    def traits(self) -> dict[str, Traits]:
        rows = defaultdict(list)
        for labels, flags, boxes in self._by_image:
            for name, box, flag in zip(labels.names, labels.boxes, flags, strict=True):
                overlaps = iou(box[None], boxes)[0]
                first = np.append(np.flatnonzero(overlaps >= self.overlap) + 1, np.inf)[0]
                best = overlaps[self.settings.propose.first].max(initial=0)
                rows[name].append((flag, first, best))
        return {name: Traits(*np.array(each).T) for name, each in rows.items()}

    def ap(self, judged: Judged, overlap: float | None = None) -> float:
        verdicts = judged.verdicts(overlap or self.overlap)
        return average_precision(verdicts, judged.wanted, self.settings.evaluate.metric)

    def map_at(self, overlap: float) -> float:
        return fmean(self.ap(each, overlap) for each in self.scored.values())

    @cached_property
    def map(self) -> float:
        return self.map_at(self.overlap)

    def curve(self, name: str, points: int = 40) -> list[tuple[float, float]]:
        """Some (recall, precision) pairs along the class's curve."""
        verdicts = self.scored[name].verdicts(self.overlap)
        ranks = np.flatnonzero(verdicts[verdicts != IGNORED] == HIT) + 1
        hits = np.unique(np.linspace(1, len(ranks), min(points, len(ranks))).round().astype(int))
        return list(zip(hits / self.scored[name].wanted, hits / ranks[hits - 1], strict=True))

    def recall_by_count(self) -> tuple[Array, Array]:
        firsts = np.sort(self._counted.first_proposal)
        most = max(firsts[np.isfinite(firsts)].max(initial=10), self.settings.propose.top)
        counts = np.unique(np.geomspace(1, most, 60).round())
        return counts, np.searchsorted(firsts, counts, "right") / len(firsts)

    def recall_at(self, overlap: float, name: str = "") -> float:
        """Of the proposals that the detector was given, for one class or for all."""
        best = self._counted.best_proposal
        if name:
            best = self.traits[name].best_proposal[~self.scored[name].objects.difficult]
        return float((best >= overlap).mean())

    def timid_classes(self) -> list[str]:
        """Those that have hits, but none that `predict` would show."""
        return [
            n for n in self.scored if self.found(n).any() and not self.found(n, THRESHOLD).any()
        ]

    def errors_by_rank(self) -> tuple[list[int], Array]:
        most = max((each.types != NO_ERROR).sum() for each in self.errors.values())
        ranks = np.unique(np.geomspace(min(5, most / 4) + 1, max(most, 2), 12).astype(int)).tolist()
        return ranks, counts_by_rank(self.errors.values(), ranks)

    def leading_errors(self, name: str) -> list[int]:
        """The count of each type among as many top detections as the class has objects."""
        types = self.errors[name].types[: self.judged[name].wanted]
        return np.bincount(types[types != NO_ERROR], minlength=len(TYPES)).tolist()

    def confusions(self) -> list[tuple[tuple[str, str], int]]:
        """(what was said, what was there) among those same detections, the commonest first."""
        pairs = (
            (name, other)
            for name, each in self.scored.items()
            for other in self.errors[name].confused_with[: each.wanted]
        )
        return Counter(pair for pair in pairs if pair[1]).most_common()

    @cached_property
    def sensitivity(self) -> dict[str, dict[str, float]]:
        truncated = {name: each.truncated for name, each in self.traits.items()}
        return sensitivity(self.scored, truncated, len(self.truth), self.overlap)

    def gain_without_errors(self, *types: int) -> float:
        """In mAP, if the false positives of those types were gone."""

        def ap(name: str, judged: Judged) -> float:
            verdicts = judged.verdicts(self.overlap)[~np.isin(self.errors[name].types, types)]
            return average_precision(verdicts, judged.wanted, self.settings.evaluate.metric)

        return fmean(ap(*each) for each in self.scored.items()) - self.map

    def gain_without_uncovered(self) -> float:
        """If the objects that were missed and that no proposal covers did not count."""

        def excused(name: str, judged: Judged) -> Array:
            return (self.traits[name].best_proposal < self.overlap) & ~self.found(name)

        return self._gain_without_objects(excused)

    def gain_without_small(self) -> float:
        def excused(name: str, judged: Judged) -> Array:
            areas = sides(judged.objects.boxes).prod(1)
            return areas < np.percentile(areas[~judged.objects.difficult], SMALL)

        return self._gain_without_objects(excused)

    def found(self, name: str, min_score: float = -np.inf) -> Array:
        """A mask of the class's objects."""
        judged = self.judged[name]
        hits = (judged.verdicts(self.overlap) == HIT) & (judged.scores >= min_score)
        return np.isin(np.arange(len(judged.objects.images)), judged.nearest[hits])

    def mistakes(self, name: str) -> Array:
        return np.flatnonzero(self.judged[name].verdicts(self.overlap) == MISS)

    def _gain_without_objects(self, excused: Callable[[str, Judged], Array]) -> float:
        gains = []
        for name, each in self.scored.items():
            objects = each.objects._replace(difficult=each.objects.difficult | excused(name, each))
            eased = each._replace(objects=objects)
            gains.append((self.ap(eased) if eased.wanted else 1) - self.ap(each))
        return fmean(gains)

    @cached_property
    def _counted(self) -> Traits:
        """Of all the objects that are not difficult."""
        kept = (np.array(self.traits[n])[:, ~j.objects.difficult] for n, j in self.scored.items())
        return Traits(*np.hstack(list(kept)))
