"""What the two-stream network takes from the training images before any gradient."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, islice, zip_longest

import numpy as np
import torch
from torch import Tensor

from rcnn.arrays import Array
from rcnn.data.labels import Objects
from rcnn.modeling.layers import normalised_cells
from rcnn.modeling.two_stream.box_head import appearance
from rcnn.modeling.two_stream.maps import CELL, TwoStreamMaps
from rcnn.modeling.two_stream.neck import LEVELS
from rcnn.ops.boxes import scaled
from rcnn.ops.level_pooling import Levels, halvings
from rcnn.training.sampling import Example

BALANCE = 0.5  # An object is drawn in proportion to its class's rarity, to this power.
SAMPLED_IMAGES, SAMPLED_CELLS = 32, 512
PROTOTYPES = 1024


def class_weights(objects: Sequence[Objects], classes: int) -> Array:
    counts = np.bincount(np.concatenate([each.classes for each in objects]), minlength=classes)
    return counts.clip(1) ** -BALANCE


def sampled_cells(examples: Sequence[Example]) -> list[Tensor]:
    """Return (N, C) cells of each fine map, taken at random from images throughout the list."""
    random, found = np.random.default_rng(0), []
    for example in examples[:: max(len(examples) // SAMPLED_IMAGES, 1)]:
        maps = example.read().views[0].maps
        places = (random.integers(m.values.shape[:2], size=(SAMPLED_CELLS, 2)).T for m in maps)
        found.append([m.floats(tuple(index)) for m, index in zip(maps, places, strict=True)])
    return [torch.cat(each) for each in zip(*found, strict=True)]


def prototypes(examples: Sequence[Example], objects: Sequence[Objects]) -> tuple[Tensor, Tensor]:
    """Return some objects' (N, C) appearances and their images' numbers. The classes take turns.

    Images that are held out give none.
    """
    by_class, by_image = defaultdict(list), defaultdict(list)
    shown = (number for number, example in enumerate(examples) if example.repeats)
    pairs = [(image, row) for image in shown for row in range(len(objects[image].boxes))]
    for image, row in np.random.default_rng(0).permutation(pairs).tolist():
        by_class[objects[image].classes[row]].append((image, row))
    for image, row in islice(filter(None, chain(*zip_longest(*by_class.values()))), PROTOTYPES):
        by_image[image].append(row)
    found = [_appearances(examples[n].read(), objects[n].boxes[r]) for n, r in by_image.items()]
    return torch.cat(found), torch.tensor([n for n, rows in by_image.items() for _ in rows])


def _appearances(maps: TwoStreamMaps, boxes: Array) -> Tensor:
    stored, coarsest = maps.semantic, maps.views[0].maps[-1]
    semantic = stored.floats() if stored else normalised_cells(coarsest.floats())
    placed = scaled(boxes, maps.image_hw, (len(semantic) * CELL, semantic.shape[1] * CELL))
    levels = Levels(halvings(semantic[None], LEVELS), CELL)
    return appearance(levels, torch.from_numpy(placed)[None])[0]
