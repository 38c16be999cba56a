"""How much mAP would vary with another draw of test images."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from rcnn.analysis.intervals import (
    BLOCK,
    Evidence,
    Interval,
    difference_interval,
    draws,
    score_interval,
)
from rcnn.arrays import Array
from rcnn.dataset.labels import Labels
from rcnn.results import ClassResults
from rcnn.scoring import HIT, MISS, Judged, judge, summarise
from rcnn.settings import Evaluate


class Resampled(NamedTuple):
    metrics: dict[str, Any]  # as in metrics.json, with `interval` and `objects`
    maps: Array  # on each resample
    evidence: Evidence


def score_with_interval(
    truth: Mapping[str, Labels], results: Mapping[str, ClassResults], settings: Evaluate
) -> Resampled:
    judged = judge(truth, results, settings)
    metrics = summarise(judged, results, settings)
    owners = [i for each in judged.values() for i in each.objects.images[~each.objects.difficult]]
    evidence = Evidence(len(set(owners)), len(owners))
    maps = resampled_maps(judged.values(), len(truth), settings) if owners else np.empty(0)
    interval = list(score_interval(metrics["map"], maps, evidence)) if owners else None
    return Resampled(metrics | {"interval": interval, "objects": len(owners)}, maps, evidence)


class Comparable(NamedTuple):
    """One detector's resampled scores, by the chosen rule and by the area under the curve."""

    own: Resampled
    by_area: Resampled

    @classmethod
    def of(
        cls, truth: Mapping[str, Labels], results: Mapping[str, ClassResults], settings: Evaluate
    ) -> Self:
        own = score_with_interval(truth, results, settings)
        if settings.metric != "11-point":
            return cls(own, own)
        area = settings.model_copy(update={"metric": "area"})
        return cls(own, score_with_interval(truth, results, area))

    def against(self, first: Self) -> tuple[float, Interval, bool]:
        """The difference in mAP, its interval, and whether it is beyond noise.

        11-point AP moves in steps, so a detector that is never worse may tie on many resamples.
        An interval that then ends at exactly zero is settled by the area, which has no steps.
        """
        (gain, interval), (_, area) = map(_difference, first, self)
        is_settled = gain > interval.low == 0 < area.low or gain < interval.high == 0 > area.high
        return gain, interval, interval.excludes_zero or is_settled


def _difference(first: Resampled, second: Resampled) -> tuple[float, Interval]:
    gain = second.metrics["map"] - first.metrics["map"]
    return gain, difference_interval(gain, second.maps - first.maps, first.evidence)


def resampled_maps(classes: Iterable[Judged], images: int, settings: Evaluate) -> Array:
    """mAP on each resample of the images. A resample without any object gives NaN."""
    tallies = [_Tally(each, images, settings) for each in classes if each.wanted]
    maps = []
    for counts in draws(images):
        aps = np.ma.masked_invalid([tally.average_precisions(counts) for tally in tallies])
        maps.append(aps.reshape(-1, BLOCK).mean(0).filled(np.nan))
    return np.concatenate(maps)


class _Tally:
    """AP depends only on the hits, and on each image's count of misses between two of them."""

    def __init__(self, judged: Judged, images: int, settings: Evaluate) -> None:
        verdicts, self.metric = judged.verdicts(settings.overlap), settings.metric
        self.hit_images = judged.images[verdicts == HIT]
        self.object_images = judged.objects.images[~judged.objects.difficult]
        place = np.cumsum(verdicts == HIT)[verdicts == MISS], judged.images[verdicts == MISS]
        shape = len(self.hit_images) + 1, images
        self.misses_before_hit = csr_array((np.ones(len(place[0]), int), place), shape)[:-1]

    def average_precisions(self, counts: Array) -> Array:
        """For (images, B) counts of how often each image is drawn."""
        objects, repeats = counts[self.object_images].sum(0), counts[self.hit_images]
        hits, misses = repeats.cumsum(0), (self.misses_before_hit @ counts).cumsum(0)
        precision = hits / (hits + misses).clip(1)
        if self.metric != "11-point":
            ap = (np.maximum.accumulate(precision[::-1])[::-1] * repeats).sum(0) / objects.clip(1)
        else:
            reached = (10 * hits >= k * objects for k in range(11))
            ap = np.mean([precision.max(0, where=each, initial=0) for each in reached], axis=0)
        return np.where(objects > 0, ap, np.nan)
