"""How much mAP would vary with another draw of test images."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from rcnn.arrays import Array
from rcnn.scoring import HIT, MISS, Judged
from rcnn.settings import Evaluate

RESAMPLES, BLOCK = 1000, 100
TAILS = 2.5, 97.5


class Interval(NamedTuple):
    low: float
    high: float

    @property
    def excludes_zero(self) -> bool:
        return self.low > 0 or self.high < 0


def resampled_maps(classes: Iterable[Judged], images: int, settings: Evaluate) -> Array:
    """mAP on each resample of the images. They are the same for every run, so differences pair.

    A resample without any object gives NaN.
    """
    random = np.random.default_rng(0)
    tallies = [_Tally(each, images, settings) for each in classes if each.wanted]
    maps = []
    for _ in range(RESAMPLES // BLOCK):
        counts = random.multinomial(images, np.full(images, 1 / images), BLOCK).T.copy()
        aps = np.ma.masked_invalid([tally.average_precisions(counts) for tally in tallies])
        maps.append(aps.reshape(-1, BLOCK).mean(0).filled(np.nan))
    return np.concatenate(maps)


def interval(resampled: Array, observed: float, least: float = 0) -> Interval:
    """The central 95%, shifted so that the resamples' mean is the `observed` value.

    Interpolated AP runs high on resamples, by enough to matter where classes have few objects.
    """
    ends = np.nanpercentile(resampled, TAILS) - np.nanmean(resampled) + observed
    return Interval(*ends.clip(least, 1).tolist())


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
