"""How much resolution a dataset's objects need."""

import math
from collections import defaultdict
from collections.abc import Iterable
from statistics import median

from rcnn.boxes import sides
from rcnn.dataset.sample import Sample
from rcnn.images import count_pixels

# At detail 1, an object this share of its image's side is 34 pixels: between two and three cells
# of a map, and clear of selective search's 20-pixel limit.
EASY_SHARE = 0.09
DETAILS = (1, 2, 4, 8)  # few and far apart, so that more labels seldom change the choice
MIN_OBJECTS = 5  # a rarer class, unless all are, does not get to slow the whole run


def needed_detail(samples: Iterable[Sample]) -> tuple[int, str, float]:
    """The factor on pixel budgets that suits the smallest class; its name; its median share."""
    shares = defaultdict(list)
    for sample in samples:
        labels, pixels = sample.labels.trainable(), count_pixels(sample.image_path)
        for name, area in zip(labels.names, sides(labels.boxes).prod(1), strict=True):
            shares[name].append(math.sqrt(area / pixels))
    common = [name for name in shares if len(shares[name]) >= MIN_OBJECTS] or list(shares)
    share, name = min(((median(shares[name]), name) for name in common), default=(1, ""))
    enough = (detail for detail in DETAILS if share * math.sqrt(detail) >= EASY_SHARE)
    return next(enough, DETAILS[-1]), name, share
