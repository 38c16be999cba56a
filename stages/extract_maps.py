"""`extract` for SPPnet: each image's feature maps.

Regions are pooled from them on reading, so neither proposals, labels nor pooling rerun the network.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any

from rcnn.dataset.sample import Sample
from stages.cache import Shelf, Slot
from stages.extract import Extract
from stages.stage import Cost, timed

if TYPE_CHECKING:
    from rcnn.features.maps import MappedImages
    from stages.extract import Regions


class ExtractMaps(Extract):
    _fully_connected: MappedImages | None = None

    def shape(self) -> dict[str, Any]:
        features = self.run.settings.features
        return self.section("maps") | {
            "features.method": features.method,
            "features.architecture": features.architecture,
            "features.layer and box_layer": "+".join(features.stored_maps),
        }

    def reading(self) -> dict[str, Any]:
        return self.section("pooling") | {"propose.top": self.run.settings.propose.top}

    def files(self) -> dict[str, str]:
        return super().files() | self.run.data.image_files(self.run.data.samples)

    def find_slots(self, sample: Sample) -> list[Slot]:
        return [self._shelf.slot(self.backbone.slot.digest, self.run.data.image_digests[sample])]

    def proposals_digests(self, sample: Sample) -> list[str | None]:
        return [*super().proposals_digests(sample), self.propose.slot(sample).digest]

    def cost_of(self, samples: list[Sample]) -> Cost:
        from stages.feature_files import stored_bytes

        image = self.run.data.read(samples[-1])
        seconds, maps = timed(lambda: self._describer(image))
        side_by_side = self.run.hardware.workers if self.backbone.network.on_cpu else 1
        arrays = [each for scales in maps.layers.values() for each in scales]
        seconds *= min(len(maps.input_hws) / side_by_side, 1)
        return Cost(seconds, stored_bytes(arrays)).times(len(samples))

    def worker(self) -> Callable[[Sample], None]:
        from stages.feature_files import write_maps

        mapper = self._describer

        def work(sample: Sample) -> None:
            maps = mapper(self.run.data.read(sample))
            with self.slots(sample)[0].writing() as path:
                write_maps(path, maps, **self.hardware())

        return work

    def get_ready_to_read(self) -> None:
        self._fully_connected = self._describer if self.run.settings.features.reads_fc else None

    @contextmanager
    def open_regions(self, sample: Sample, with_objects: bool = False) -> Iterator[Regions]:
        import numpy as np

        from rcnn.features.pooled import PooledRegions
        from stages.feature_files import read_maps

        maps, boxes = read_maps(self.slots(sample)[0].path), self.propose.read_top(sample)
        if with_objects:
            boxes = np.concatenate([self.run.data.labels(sample).trainable().boxes, boxes])
        pooling = self.run.settings.pooling
        yield boxes, PooledRegions(maps, boxes, pooling, self._fully_connected), maps.image_hw

    @cached_property
    def _describer(self) -> MappedImages:
        from rcnn.features.maps import MappedImages

        return MappedImages(self.backbone.network, self.run.settings)

    @cached_property
    def _shelf(self) -> Shelf:
        return self.shelf("maps", ".h5", self.shape())
