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
from stages.stage import timed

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
        return super().files() | self.run.image_files(self.run.samples)

    def slots(self, sample: Sample) -> list[Slot]:
        return [self._shelf.slot(self.backbone.slot.digest, self.run.image_digests[sample])]

    def proposals_digests(self, sample: Sample) -> list[str | None]:
        return [*super().proposals_digests(sample), self.propose.slot(sample).digest]

    def seconds_per_image(self, sample: Sample) -> float:
        image, network = sample.read(), self.backbone.network
        side_by_side = self.run.hardware.workers if network.on_cpu else 1
        scales = len(self.run.settings.maps.short_sides) or 1
        return timed(lambda: self._mapper(image)) * min(scales / side_by_side, 1)

    def worker(self) -> Callable[[Sample], None]:
        from stages.feature_files import write_maps

        mapper = self._mapper

        def work(sample: Sample) -> None:
            maps = mapper(sample.read())
            with self.slots(sample)[0].writing() as path:
                write_maps(path, maps, **self.hardware())

        return work

    def get_ready_to_read(self) -> None:
        self._fully_connected = self._mapper if self.run.settings.features.reads_fc else None

    @contextmanager
    def open_regions(self, sample: Sample, with_objects: bool = False) -> Iterator[Regions]:
        import numpy as np

        from rcnn.features.pooled import PooledRegions
        from stages.feature_files import read_maps

        maps, boxes = read_maps(self.slots(sample)[0].path), self.propose.read_top(sample)
        if with_objects:
            boxes = np.concatenate([sample.labels.trainable().boxes, boxes])
        pooling = self.run.settings.pooling
        yield boxes, PooledRegions(maps, boxes, pooling, self._fully_connected), maps.image_hw

    @cached_property
    def _mapper(self) -> MappedImages:
        from rcnn.features.maps import MappedImages

        return MappedImages(self.backbone.network, self.run.settings)

    @cached_property
    def _shelf(self) -> Shelf:
        return self.shelf("maps", ".h5", self.shape())
