"""Choosing the training images that a network meets late, so that they can calibrate its scores."""

import math
from collections import Counter
from collections.abc import Callable, Sequence

from rcnn.data.sample import Sample

SHARE, MOST_IMAGES = 1 / 8, 100
MOST_OF_A_CLASS = 1 / 3  # The rest of its objects are trained on from the start.


def held_out(scenes: Sequence[list[Sample]], names: Callable[[Sample], list[str]]) -> list[Sample]:
    """Take about an eighth of the images, in whole scenes and in the order given.

    `names` gives the class of each of an image's objects. A scene is passed over if it would make
    twice as many images as are wanted, so a dataset of two long clips has none held out.
    """
    wanted = min(math.ceil(SHARE * sum(map(len, scenes))), MOST_IMAGES)
    objects = [Counter(name for sample in scene for name in names(sample)) for scene in scenes]
    totals = Counter(name for each in objects for name in each.elements())
    room, taken = {name: MOST_OF_A_CLASS * total for name, total in totals.items()}, list[Sample]()
    for scene, counts in zip(scenes, objects, strict=True):
        fits = len(taken) < wanted and len(taken) + len(scene) < 2 * wanted
        if fits and all(count <= room[name] for name, count in counts.items()):
            taken += scene
            room |= {name: room[name] - count for name, count in counts.items()}
    return taken
