"""`extract` for SPPnet and after: each image's feature maps.

Regions are pooled from them on reading, so neither proposals, labels nor pooling rerun the network.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from rcnn.dataset.sample import Sample
from rcnn.settings import Settings
from stages.backbone import Weights
from stages.cache import Cache, Shelf, Slot
from stages.extract import Extract
from stages.files import fingerprint
from stages.trials import Cost, timed

if TYPE_CHECKING:
    from rcnn.features.maps import MappedImages
    from rcnn.features.pooled import ImageMaps


class ExtractMaps(Extract):
    def shape(self) -> dict[str, Any]:
        return _shape(self.run.settings)

    def files(self) -> dict[str, str]:
        return self.given_files() | self.run.data.image_files(self.run.data.samples)

    def find_slots(self, sample: Sample) -> list[Slot]:
        return [self._shelf.slot(self.backbone.slot.digest, self.run.data.image_digests[sample])]

    def digest(self, sample: Sample) -> str | None:
        return self.slots(sample)[0].digest

    def reader(self) -> Callable[[Sample], ImageMaps]:
        from stages.feature_files import read_maps

        return lambda sample: read_maps(self.slots(sample)[0].path)

    def describer(self) -> MappedImages:
        from rcnn.features.maps import MappedImages

        return MappedImages(self.backbone.network(), self.run.settings)

    def cost_of(self, samples: list[Sample]) -> Cost:
        from stages.feature_files import stored_bytes

        image, mapper = self.run.data.read(samples[-1]), self.describer()
        seconds, maps = timed(lambda: mapper(image))
        side_by_side = self.run.hardware.workers if mapper.network.on_cpu else 1
        arrays = [each for scales in maps.layers.values() for each in scales]
        seconds *= min(len(maps.input_hws) / side_by_side, 1)
        return Cost(seconds, stored_bytes(arrays)).times(len(samples))

    def worker(self) -> Callable[[Sample], None]:
        from stages.feature_files import write_maps

        mapper = self.announced()

        def work(sample: Sample) -> None:
            maps = mapper(self.run.data.read(sample))
            with self.slots(sample)[0].writing() as path:
                write_maps(path, maps, **self.hardware())

        return work

    @cached_property
    def _shelf(self) -> Shelf:
        self.shelves.add(shelf := maps_shelf(self.run.cache, self.run.settings))
        return shelf


def _shape(settings: Settings) -> dict[str, Any]:
    return {f"maps.{key}": value for key, value in settings.maps} | {
        "features.method": settings.features.method,
        "features.architecture": settings.features.architecture,
        "features.layer and box_layer": "+".join(settings.features.stored_maps),
    }


def maps_shelf(cache: Cache, settings: Settings) -> Shelf:
    """Its slots go by the digests of the backbone and of the image."""
    in_force = {key: value for key, value in _shape(settings).items() if value != 0}
    return cache.shelf("maps", ".h5", Extract.version, in_force)


class UncachedMaps:
    """Stands in for that stage where the backbone trains, and maps an image whenever asked."""

    def __init__(self, backbone: Weights) -> None:
        self.run, self.backbone = backbone.run, backbone

    def digest(self, sample: Sample) -> str | None:
        # The backbone's digest follows from the settings that shape a map, too.
        weights = self.backbone.slot.digest
        return weights and fingerprint(weights, self.run.data.image_digests[sample])

    def reader(self) -> Callable[[Sample], ImageMaps]:
        from rcnn.features.maps import MappedImages

        mapper = MappedImages(self.backbone.network(), self.run.settings)
        return lambda sample: mapper(self.run.data.read(sample))
