"""Extracting feature maps as SPPnet does: the backbone sees the whole image once per scale."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from rcnn.arrays import Array, Boxes, Pixels, Values, as_type, constant, library_of
from rcnn.modeling.features.overflow import finite
from rcnn.modeling.features.pooled import FcLayers, ImageMaps, PooledRegions
from rcnn.modeling.features.regions import RegionFeatures
from rcnn.ops.images import Normaliser, resize
from rcnn.runtime.blueprint import Blueprint
from rcnn.runtime.choice import start
from rcnn.runtime.hardware import Hardware
from rcnn.settings import Maps, Settings

MIN_SIDE = 64  # AlexNet accepts no smaller input.
FC_BATCH = 256


class MapExtractor:
    """An extractor that runs a backbone on whole images and returns the maps in `names`."""

    def __init__(
        self,
        file: Path,
        settings: Maps,
        names: Sequence[str],
        hardware: Hardware,
        fully_connected: FcLayers | None = None,
    ) -> None:
        int8 = getattr(settings, "int8", False)  # A backbone that trains has no such setting.
        module = "rcnn.modeling.frozen_backbone.MapNetwork"
        blueprint = Blueprint(module, (file,), {"layers": names}, int8)
        self.network, self.blueprints = start(blueprint, hardware), (blueprint,)
        self.settings, self.names, self._fully_connected = settings, names, fully_connected
        self._normalise = Normaliser(self.network.facts["mean"], self.network.facts["std"])

    def __call__(self, image: Pixels) -> ImageMaps:
        input_hws = input_sizes(image.shape, self.settings, self.network.facts["stride"])
        scales = self.network.map(lambda hw: self._maps(resize(image, hw)), input_hws)
        layers = {name: [maps[n] for maps in scales] for n, name in enumerate(self.names)}
        return ImageMaps(image.shape[:2], input_hws, layers)

    def regions(self, image: Pixels, boxes: Boxes, settings: Settings) -> RegionFeatures:
        """Return the features of (N, 4) boxes in the image's pixels, to be pooled on demand."""
        return PooledRegions(self(image), boxes, settings.pooling, self._fully_connected)

    def _maps(self, image: Pixels) -> list[Array]:
        return [finite(each, self.network) for each in self.network.forward(self._normalise(image))]


class FullyConnectedLayers:
    """The fc6 and fc7 of AlexNet or VGG, which SPPnet runs on pooled regions."""

    def __init__(self, file: Path, hardware: Hardware) -> None:
        blueprint = Blueprint("rcnn.modeling.frozen_backbone.FcNetwork", (file,), {})
        self.network = start(blueprint, hardware)
        self.grid: int = self.network.facts["grid"]

    def __call__(self, pooled: Array) -> dict[str, Array]:
        """Return fc6 and fc7 as (N, D) fp16 matrices, from (N, grid², C) max-pooled features."""
        network, count, channels = self.network, len(pooled), self.network.facts["channels"]
        layers = {name: np.empty((count, channels[name]), np.float16) for name in ("fc6", "fc7")}

        def run(batch: slice) -> None:
            for matrix, values in zip(layers.values(), network.forward(pooled[batch]), strict=True):
                matrix[batch] = finite(values, network)

        network.in_batches(run, count, FC_BATCH)
        return layers


def input_sizes(image_hw: tuple[int, ...], maps: Maps, stride: int) -> list[tuple[int, int]]:
    """Return the rows of `sizes_by_scale` as plain numbers."""
    sizes = sizes_by_scale(np.array(image_hw[:2]), maps, stride)
    return [(height, width) for height, width in sizes.tolist()]


def sizes_by_scale(image_hw: Values, maps: Maps, stride: int) -> Values:  # noqa: UP047
    """Return the (S, 2) heights and widths that the image is resized to, one for each scale.

    Both are multiples of the stride, so that the map covers the image exactly.
    """
    library, lengths = library_of(image_hw), as_type(image_hw, "float64")
    shorter, longer = library.minimum(*lengths), library.maximum(*lengths)
    largest = library.sqrt(maps.pixels / (shorter * longer))
    largest = library.minimum(largest, (maps.long_side or math.inf) / longer)
    factors = library.minimum(constant(maps.short_sides or [math.inf], lengths) / shorter, largest)
    cells = as_type((factors[:, None] * lengths / stride).round(), "int64")
    most = maps.pixels // MIN_SIDE // stride
    return stride * cells.clip(max=most).clip(math.ceil(MIN_SIDE / stride))
