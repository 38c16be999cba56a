"""`units`: reading a layer's activations for every test proposal, from the cache if it has them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import cv2
import numpy as np
from PIL import Image

from rcnn.arrays import Array, Boxes, Pixels
from rcnn.data.sample import Sample
from rcnn.errors import RcnnError
from rcnn.evaluation.diagnosis.units import Activation, Unit, receptive_field, top_regions
from rcnn.inference.drawing import contact_sheet
from rcnn.modeling.backbones import adapt
from rcnn.modeling.features.pooled import PooledRegions
from rcnn.modeling.features.warped import WarpExtractor
from rcnn.modeling.frozen_backbone import FrozenBackbone
from rcnn.ops import warp
from rcnn.ops.boxes import as_boxes
from rcnn.runtime.parallel import single_threaded_blas, thread_map
from rcnn.settings import Settings
from stages.engine.context import Context
from stages.extract.networks import file_of, load_weights
from stages.extract.steps import FeatureMaps, ProposalFeatures, RegionsOfWarps, WholeImages
from stages.plan.common import Parts

SIDE = 160  # pixels, of a tile in the contact sheet


class Layer(ABC):
    """A run's pool4 or pool5, seen as `grid` × `grid` × `channels` units for each region."""

    grid: int
    channels: int
    padding, warp_mode = 0, "warp"  # how a tile frames its region, as the network is given it
    is_cached: bool

    def __init__(self, context: Context, parts: Parts, settings: Settings, name: str) -> None:
        self.context, self.parts, self.settings, self.name = context, parts, settings, name
        self.extract = next((s.steps[0] for s in parts.stages if s.name == "extract"), None)
        self.file = file_of(parts.backbone, context)

    @abstractmethod
    def values(self, sample: Sample, boxes: Boxes, channels: list[int]) -> Array:
        """Return those channels' (N, channels, grid, grid) activations for an image's boxes."""

    @abstractmethod
    def field(self, unit: Unit) -> Array:
        """Return the unit's receptive field as (x1, y1, x2, y2) in a tile's pixels."""

    def search(
        self, units: Sequence[Unit], samples: list[Sample], count: int
    ) -> list[list[Activation]]:
        """Return the `count` proposals in `samples` that activate each unit most."""
        for unit in units:
            if max(unit.y, unit.x) >= self.grid or unit.channel >= self.channels:
                raise RcnnError(
                    f"{self.name} has no unit {','.join(map(str, unit))}. Its y and x go from 0 to "
                    f"{self.grid - 1}, and its channels to {self.channels - 1}."
                )
        context, channels = self.context, [unit.channel for unit in units]

        def read(sample: Sample) -> tuple[Boxes, Array]:
            boxes = self.parts.proposals.read(context, sample)
            values = self.values(sample, boxes, channels)
            advance()
            return boxes, values

        with single_threaded_blas(), context.console.progress("units", len(samples)) as advance:
            return top_regions(thread_map(read, samples, context.hardware.workers), units, count)

    def picture(self, unit: Unit, regions: list[Activation], samples: list[Sample]) -> Image.Image:
        """Draw a contact sheet of the regions, with the unit's receptive field outlined on each."""
        left, top, right, bottom = self.field(unit).round().astype(int).tolist()
        tiles = [self._tile(samples[each.image], each.box) for each in regions]
        for tile in tiles:
            cv2.rectangle(tile, (left, top), (right - 1, bottom - 1), (255, 255, 255), 2)
        return contact_sheet(tiles, [f"{each.activation:.2f}" for each in regions])

    def _tile(self, sample: Sample, box: list[float]) -> Pixels:
        image = self.context.data.read(sample)
        warps = warp.plan(as_boxes(box), image.shape, SIDE, self.padding, self.warp_mode)
        crop = warp.warp_with_opencv(image.astype(np.float32) - 128, warps)
        return (crop[0] + 128.5).astype(np.uint8)


class LayerOfWarps(Layer):
    """A layer of R-CNN, whose network runs on each warped region."""

    def __init__(self, context: Context, parts: Parts, settings: Settings, name: str) -> None:
        super().__init__(context, parts, settings, name)
        assert isinstance(self.extract, ProposalFeatures)
        self.is_cached = name in settings.features.stored_layers
        self._extractor = WarpExtractor(self.file, settings.features, [name], context.hardware)
        self.channels = self._extractor.network.facts["channels"][name]
        self._read = RegionsOfWarps(self.extract).reader(context)
        self.grid = self._extractor.grids[name]
        self.padding = settings.features.padding * SIDE // settings.features.size
        self.warp_mode = settings.features.warp

    def values(self, sample: Sample, boxes: Boxes, channels: list[int]) -> Array:
        if self.is_cached:
            with self._read(sample) as (_, features, _):
                rows = features.rows(self.name, np.arange(len(boxes)))
        else:
            rows = self._extractor(self.context.data.read(sample), boxes)[self.name]
        return rows.reshape(len(boxes), self.channels, self.grid, self.grid)[:, channels]

    def field(self, unit: Unit) -> Array:
        backbone = adapt(load_weights(self.parts.backbone, self.context).model).eval()
        size = self.settings.features.size
        return np.array(receptive_field(backbone, self.name, size, self.grid, unit)) * SIDE / size


class LayerOfMaps(Layer):
    """A layer that is pooled from a whole image's map. A unit is one bin of a region's grid."""

    def __init__(self, context: Context, parts: Parts, settings: Settings, name: str) -> None:
        super().__init__(context, parts, settings, name)
        self.is_cached = (
            isinstance(self.extract, FeatureMaps) and name in settings.features.stored_maps
        )
        self.channels = FrozenBackbone(self.file).facts["channels"][name]
        maps: Any = self.extract
        if not self.is_cached:
            maps = replace(WholeImages.of(settings, parts.backbone), stored_layers=name)
        self._read = maps.reader(context)
        self.grid = settings.pooling.grids[0]
        self._pooling = settings.pooling.model_copy(update={"grids": (self.grid,), "context": 0})

    def values(self, sample: Sample, boxes: Boxes, channels: list[int]) -> Array:
        maps = self._read(sample)
        scales = [each.take(channels, 2) for each in maps.layers[self.name]]
        few = replace(maps, layers={self.name: scales})
        rows = PooledRegions(few, boxes, self._pooling, None).rows(self.name, np.arange(len(boxes)))
        return rows.reshape(len(boxes), self.grid, self.grid, len(channels)).transpose(0, 3, 1, 2)

    def field(self, unit: Unit) -> Array:
        return np.array([unit.x, unit.y, unit.x + 1, unit.y + 1]) * SIDE / self.grid


def layer_of(context: Context, parts: Parts, settings: Settings, name: str) -> Layer:
    """Open the run's layer `name`, which is pool4 or pool5."""
    kind = LayerOfWarps if settings.features.method == "warp" else LayerOfMaps
    return kind(context, parts, settings, name)
