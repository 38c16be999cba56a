"""Choosing the training images that a network meets late, so that they can calibrate its scores."""

import math
from collections import Counter
from collections.abc import Callable, Sequence

from rcnn.data.sample import Sample

SHARE, MOST_SCENES = 1 / 8, 100
MOST_OF_A_CLASS = 1 / 3  # The rest of its objects are trained on from the start.


def choose_held_out(
    scenes: Sequence[list[Sample]], names: Callable[[Sample], list[str]]
) -> list[Sample]:
    """Take about an eighth of the images, in whole scenes and in the order given.

    `names` gives the class of each of an image's objects. A scene is passed over if it would make
    twice as many images as are wanted. If that leaves only backgrounds, none is held out.
    """
    wanted = math.ceil(SHARE * sum(map(len, scenes)))
    objects = [Counter(name for sample in scene for name in names(sample)) for scene in scenes]
    totals = Counter(name for each in objects for name in each.elements())
    room = {name: MOST_OF_A_CLASS * total for name, total in totals.items()}
    taken, num_scenes = list[Sample](), 0
    for scene, counts in zip(scenes, objects, strict=True):
        if len(taken) >= wanted or num_scenes == MOST_SCENES:
            break
        if len(taken) + len(scene) < 2 * wanted and all(counts[k] <= room[k] for k in counts):
            taken += scene
            num_scenes += 1
            room |= {name: room[name] - count for name, count in counts.items()}
    return taken if any(map(names, taken)) else []
