"""Running a trained `TwoStreamRCNN` on an image of any size, window by window."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from rcnn.arrays import Array, Boxes
from rcnn.modeling.postprocessing import Scored
from rcnn.modeling.two_stream.maps import CELL, MOST_SIDE, TwoStreamMaps, View
from rcnn.modeling.two_stream.neck import Pyramids, Windows
from rcnn.modeling.two_stream.network import Regions, TwoStreamRCNN
from rcnn.ops.boxes import as_boxes, centres, clip, scaled
from rcnn.ops.tiles import Tile, tiles
from rcnn.runtime.device import mixed_precision
from rcnn.runtime.hardware import Hardware
from rcnn.runtime.on_device import OnDevice
from rcnn.settings import Settings

# A window answers for the boxes that are centred in its core, and its margin holds the largest of
# them whole. So no object is cut by a seam. Both are in cells.
CORE, MARGIN = 128, MOST_SIDE // 2 // CELL + 4


class Place(NamedTuple):
    """Where a window lies in an image."""

    maps: TwoStreamMaps
    view: View
    tile: Tile

    @property
    def origin(self) -> Boxes:
        return as_boxes(self.tile.whole[:2] * 2) * CELL

    def from_photo(self, boxes: Boxes) -> Boxes:
        return self.view.placed(boxes, self.maps.image_hw) - self.origin

    def to_photo(self, boxes: Boxes) -> Boxes:
        image_hw = self.maps.image_hw
        return clip(scaled(boxes + self.origin, self.view.input_hw, image_hw), image_hw)

    def answers_for(self, boxes: Boxes) -> Array:
        """Return a mask of the boxes, in the window's pixels, that suit its scale and its core.

        Neighbouring cores overlap by a cell, or two windows could each leave a box to the other.
        """
        cells, core = centres(boxes + self.origin) / CELL, np.array(self.tile.core)
        return self.view.takes(boxes) & ((cells > core[:2] - 0.5) & (cells < core[2:] + 0.5)).all(1)


class FrozenTwoStream(OnDevice):
    """The network of a model's `tensors`. Several threads may call it at once."""

    def __init__(self, tensors: dict[str, Array], settings: Settings, hardware: Hardware) -> None:
        super().__init__(hardware)
        self.network = TwoStreamRCNN.from_tensors(tensors, settings).eval().requires_grad_(False)
        self.call(self.network.to, self.device)

    def propose(self, maps: TwoStreamMaps) -> Boxes:
        """Return the RPN's proposals, best first."""

        def in_window(place: Place, pyramids: Pyramids) -> tuple[Array, ...]:
            boxes, objectness = (each.cpu().numpy() for each in self._own(place, pyramids))
            return place.to_photo(boxes), objectness

        boxes, objectness = self._joined(in_window, maps)
        return boxes[np.argsort(-objectness, kind="stable")]

    def score(self, maps: TwoStreamMaps, proposals: Boxes | None = None) -> Scored:
        """Score the proposals, or else the RPN's."""
        columns = self._joined(partial(self._score, proposals), maps)
        return Scored(*columns).ranked(self.network.settings.detect)

    def _score(self, proposals: Boxes | None, place: Place, pyramids: Pyramids) -> Scored:
        if proposals is None:
            regions = self._own(place, pyramids).some(self.network.settings.propose.first)
        else:
            boxes = place.from_photo(proposals)
            given = torch.from_numpy(boxes[place.answers_for(boxes)]).to(self.device)
            regions = Regions(given, given.new_zeros(len(given)))
        found = Scored(*(each.cpu().numpy() for each in self.network(pyramids, regions)))
        boxes, before = map(place.to_photo, (found.boxes, found.proposals))
        return found._replace(boxes=boxes, proposals=before)

    def _own(self, place: Place, pyramids: Pyramids) -> Regions:
        regions = self.network.propose(pyramids)
        return regions.some(torch.from_numpy(place.answers_for(regions.boxes.cpu().numpy())))

    def _joined(
        self, work: Callable[[Place, Pyramids], tuple[Array, ...]], maps: TwoStreamMaps
    ) -> list[Array]:
        """Do the work in every window of every view, and join each of the columns that it gives."""

        def in_window(place: Place) -> tuple[Array, ...]:
            windows = Windows.of([maps.window(place.view, place.tile.whole)]).to(self.device)
            with torch.inference_mode(), mixed_precision(self.device, self.precision):
                return work(place, self.network.neck(windows))

        places = [Place(maps, v, t) for v in maps.views for t in tiles(v.grid_hw, CORE, MARGIN)]
        return [np.concatenate(each) for each in zip(*self.map(in_window, places), strict=True)]
