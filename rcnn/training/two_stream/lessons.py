"""Choosing the windows that a step learns from, so that it costs the same for any image."""

import math
from typing import NamedTuple

from numpy.random import Generator

from rcnn.arrays import Array, Boxes
from rcnn.data.labels import Objects
from rcnn.modeling.two_stream.maps import CELL, TwoStreamMaps, View
from rcnn.modeling.two_stream.windows import Window
from rcnn.ops.boxes import areas, clip, sides
from rcnn.ops.tiles import Cells, Tile

CELLS = 20  # A window has this many a side, unless its object needs more or the view has fewer.
WHOLE_VIEW = 32**2  # A view of no more cells than this is taken whole, which cuts no object.
ROOM = 1.3  # It is at least this many times as wide and as high as its object.
ON_AN_OBJECT = 0.7  # This share of the windows is placed round an object, and the rest anywhere.
AT_THE_FINEST = 0.8  # Of those others, at least this share is at the finest scale.
LEAST_VISIBLE = 0.3  # An object of which a window shows less is background there.


class Lesson(NamedTuple):
    """A window with what lies in it, in its own pixels."""

    window: Window
    objects: Objects
    proposals: Boxes | None


def draw_lesson(
    maps: TwoStreamMaps,
    objects: Objects,
    proposals: Boxes | None,
    class_weights: Array,
    random: Generator,
) -> Lesson:
    """Cut a random window from a random view, favouring the objects of the heavier classes."""
    view, cells = _place(maps, objects, class_weights, random)
    window = Window(maps, view, Tile(cells, cells))

    def shown(boxes: Boxes) -> tuple[Boxes, Array]:
        """Return the part of each box that the window shows, and whether that is to be found."""
        whole = window.from_photo(boxes)
        part = clip(whole, window.input_hw)
        is_visible = (areas(part) > LEAST_VISIBLE * areas(whole)) & (sides(part).min(1) > 0.5)
        return part, is_visible & (sides(whole).max(1) <= view.side_limits(whole)[1])

    boxes, kept = shown(objects.boxes)
    crowds = shown(objects.crowds)[0]
    objects = objects._replace(boxes=boxes[kept], classes=objects.classes[kept], crowds=crowds)
    if proposals is not None:
        proposals, kept = shown(proposals)
        proposals = proposals[kept]
    return Lesson(window, objects, proposals)


def _place(
    maps: TwoStreamMaps, objects: Objects, class_weights: Array, random: Generator
) -> tuple[View, Cells]:
    if len(objects.boxes) and random.random() < ON_AN_OBJECT:
        weights = class_weights[objects.classes]
        box = objects.boxes[random.choice(len(weights), 1, p=weights / weights.sum())]
        views = [v for v in maps.views if v.takes(v.placed(box, maps.image_hw))[0]] or maps.views
        view = views[int(random.integers(len(views)))]
        extents = (view.placed(box, maps.image_hw) / CELL).reshape(2, 2).T
    else:
        any_scale = random.random() > AT_THE_FINEST
        views = [each for each in maps.views if any_scale or each.scale == 0]
        view, extents = views[int(random.integers(len(views)))], None
    height, width = view.grid_hw
    if height * width <= WHOLE_VIEW:
        return view, (0, 0, width, height)
    (left, right), (top, bottom) = (
        _anywhere(length, random) if extents is None else _round(extents[axis], length, random)
        for axis, length in enumerate((width, height))
    )
    return view, (left, top, right, bottom)


def _round(extent: Array, length: int, random: Generator) -> tuple[int, int]:
    """Return a random span of cells that holds an object's extent along one axis."""
    start, stop = extent
    # A few sizes recur, which spares the convolutions from planning each step anew.
    count = min(max(CELLS, 4 * math.ceil(ROOM * (stop - start) / 4)), length)
    return _within(start + random.random() * (stop - count - start), count, length)


def _anywhere(length: int, random: Generator) -> tuple[int, int]:
    """Return a random span of cells. It overshoots, or the borders would seldom be seen."""
    count = min(CELLS, length)
    return _within(random.uniform(-count / 4, length - 3 * count / 4), count, length)


def _within(start: float, count: int, length: int) -> tuple[int, int]:
    first = min(max(round(start), 0), length - count)
    return first, first + count
