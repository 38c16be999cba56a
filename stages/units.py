"""`units`: reading a layer's activations for every test proposal, from the cache if it has them."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
from PIL import Image

from rcnn.analysis.units import Excited, Unit, receptive_field, top_regions
from rcnn.arrays import Array, Boxes, Pixels
from rcnn.boxes import as_boxes
from rcnn.dataset.sample import Sample
from rcnn.drawing import contact_sheet
from rcnn.errors import RcnnError
from rcnn.features import warp
from rcnn.features.maps import MappedImages
from rcnn.features.pooled import PooledRegions
from rcnn.features.warped import WarpedRegions
from rcnn.networks.backbones import adapt
from rcnn.parallel import one_core_each, thread_map
from stages.extract_maps import ExtractMaps
from stages.extract_warps import ExtractWarps
from stages.pipeline import Pipeline
from stages.regions import StoredRegions

SIDE = 160  # of a tile


class Layer:
    """pool4 or pool5 of a run, as `grid` × `grid` × `channels` units."""

    grid: int
    is_cached: bool

    def __init__(self, pipeline: Pipeline, name: str) -> None:
        detect = pipeline.stage("detect")
        self.run, self.name, self.propose, self.backbone = (
            pipeline.run,
            name,
            detect.propose,
            detect.backbone,
        )
        features = self.run.settings.features.model_copy(update={"layer": name, "box_layer": name})
        self.settings = self.run.settings.model_copy(update={"features": features})
        self.network = (
            self.backbone.at_hand().network()
        )  # SPPnet's fine-tuning leaves its maps alone
        self.channels = self.network.channels[name]

    def values(self, sample: Sample, boxes: Boxes, channels: list[int]) -> Array:
        """(N, channels, grid, grid)"""
        raise NotImplementedError

    def framing(self) -> tuple[int, str]:
        """The padding, in a tile's pixels, and the warp that show what the network is given."""
        raise NotImplementedError

    def field(self, unit: Unit) -> Array:
        """What the unit sees, in a tile's pixels."""
        raise NotImplementedError

    def search(
        self, units: Sequence[Unit], samples: list[Sample], count: int
    ) -> list[list[Excited]]:
        for unit in units:
            if max(unit.y, unit.x) >= self.grid or unit.channel >= self.channels:
                raise RcnnError(
                    f"{self.name} has no unit {','.join(map(str, unit))}. Its y and x go from 0 to "
                    f"{self.grid - 1}, and its channels to {self.channels - 1}."
                )
        with one_core_each(), self.run.console.progress("units", len(samples)) as advance:

            def read(sample: Sample) -> tuple[Boxes, Array]:
                boxes = self.propose.read_top(sample)
                values = self.values(sample, boxes, [unit.channel for unit in units])
                advance()
                return boxes, values

            return top_regions(thread_map(read, samples, self.run.hardware.workers), units, count)

    def picture(self, unit: Unit, regions: list[Excited], samples: list[Sample]) -> Image.Image:
        left, top, right, bottom = self.field(unit).round().astype(int).tolist()
        tiles = [self._tile(self.run.data.read(samples[each.image]), each.box) for each in regions]
        for tile in tiles:
            cv2.rectangle(tile, (left, top), (right - 1, bottom - 1), (255, 255, 255), 2)
        return contact_sheet(tiles, [f"{each.activation:.2f}" for each in regions])

    def _tile(self, image: Pixels, box: list[float]) -> Pixels:
        warps = warp.plan(as_boxes(box), image.shape, SIDE, *self.framing())
        crop = warp.warp_with_opencv(image.astype(np.float32) - 128, warps)
        return np.ascontiguousarray(crop[0].permute(1, 2, 0).numpy() + 128.5, np.uint8)


class LayerOfWarps(Layer):
    def __init__(self, pipeline: Pipeline, name: str) -> None:
        super().__init__(pipeline, name)
        self.is_cached = name in self.run.settings.features.stored_layers
        self._describe = WarpedRegions(self.network, self.settings.features)
        self._read = StoredRegions(pipeline.stage("extract")).reader()
        self.grid = self._describe.grids[name]

    def values(self, sample: Sample, boxes: Boxes, channels: list[int]) -> Array:
        if self.is_cached:
            with self._read(sample) as (_, features, _):
                rows = features.rows(self.name, np.arange(len(boxes)))
        else:
            rows = self._describe(self.run.data.read(sample), boxes)[self.name]
        return rows.reshape(len(boxes), self.channels, self.grid, self.grid)[:, channels]

    def framing(self) -> tuple[int, str]:
        features = self.settings.features
        return features.padding * SIDE // features.size, features.warp

    def field(self, unit: Unit) -> Array:
        backbone, size = adapt(self.backbone.load().model).eval(), self.settings.features.size
        return np.array(receptive_field(backbone, self.name, size, self.grid, unit)) * SIDE / size


class LayerOfMaps(Layer):
    """A unit is one bin of a region's pooled grid."""

    def __init__(self, pipeline: Pipeline, name: str) -> None:
        super().__init__(pipeline, name)
        extract: ExtractMaps | None = pipeline.stage("extract")
        self.is_cached = bool(extract) and name in self.run.settings.features.stored_maps
        if extract and self.is_cached:
            self._read = extract.reader()
        else:
            mapper = MappedImages(self.network, self.settings)
            self._read = lambda sample: mapper(self.run.data.read(sample))
        pooling = self.settings.pooling
        self.grid = pooling.grids[0]
        self._pooling = pooling.model_copy(update={"grids": (self.grid,), "context": 0})

    def values(self, sample: Sample, boxes: Boxes, channels: list[int]) -> Array:
        maps = self._read(sample)
        few = replace(
            maps, layers={self.name: [m.take(channels, 2) for m in maps.layers[self.name]]}
        )
        rows = PooledRegions(few, boxes, self._pooling, None).rows(self.name, np.arange(len(boxes)))
        return rows.reshape(len(boxes), self.grid, self.grid, len(channels)).transpose(0, 3, 1, 2)

    def framing(self) -> tuple[int, str]:
        return 0, "warp"

    def field(self, unit: Unit) -> Array:
        return np.array([unit.x, unit.y, unit.x + 1, unit.y + 1]) * SIDE / self.grid


def layer_of(pipeline: Pipeline, name: str) -> Layer:
    is_warped = isinstance(pipeline.stage("extract"), ExtractWarps)
    return (LayerOfWarps if is_warped else LayerOfMaps)(pipeline, name)
