"""SPPnet's features, first half: the network sees the whole image once per scale."""

import math
from typing import cast

import numpy as np
import torch

from rcnn.arrays import Array, Boxes, Pixels
from rcnn.errors import RcnnError
from rcnn.features.pooled import ImageMaps, PooledRegions
from rcnn.features.regions import RegionFeatures
from rcnn.images import resize
from rcnn.networks.backbones import FullyConnected
from rcnn.networks.inference import Network
from rcnn.settings import Settings

MIN_SIDE = 64  # AlexNet's least input
FC_BATCH = 256


class MappedImages:
    def __init__(self, network: Network, settings: Settings) -> None:
        self.network, self.settings = network, settings
        if settings.features.reads_fc and not isinstance(network.backbone, FullyConnected):
            raise RcnnError(
                "Only AlexNet and VGG have fully connected layers to run on pooled regions. "
                "Set features.layer and features.box_layer to pool5 or pool4."
            )
        self._stride = network.stride()

    def __call__(self, image: Pixels) -> ImageMaps:
        input_hws = self._input_sizes(*image.shape[:2])
        scales = self.network.map(lambda hw: self._maps(resize(image, hw)), input_hws)
        layers = {name: [maps[name] for maps in scales] for name in scales[0]}
        return ImageMaps(image.shape[:2], input_hws, layers)

    def regions(self, image: Pixels, boxes: Boxes) -> RegionFeatures:
        return PooledRegions(self(image), boxes, self.settings.pooling, self)

    @property
    def fc_grid(self) -> int:
        return self.network.backbone.fixed_grid or 0

    def fully_connected(self, pooled: Array) -> dict[str, Array]:
        """fc6 and fc7 in fp16, from (N, fc_grid², C) maxima."""
        network, backbone = self.network, cast(FullyConnected, self.network.backbone)
        layers = {
            n: np.empty((len(pooled), network.channels[n]), np.float16) for n in ("fc6", "fc7")
        }

        def run(batch: slice) -> None:
            with torch.inference_mode():
                flat = network.upload(torch.from_numpy(pooled[batch])).transpose(1, 2).flatten(1)
                outputs = backbone.fully_connected(flat)
            for matrix, values in zip(layers.values(), outputs, strict=True):
                matrix[batch] = network.to_half(values)

        network.in_batches(run, len(pooled), FC_BATCH)
        return layers

    def _input_sizes(self, height: int, width: int) -> list[tuple[int, int]]:
        """In whole strides, so that the map covers the image exactly."""
        stride, maps = self._stride, self.settings.maps
        largest = math.sqrt(maps.pixels / (height * width))
        factors = [min(side / min(height, width), largest) for side in maps.short_sides]

        def snapped(length: float) -> int:
            cells = min(round(length / stride), maps.pixels // MIN_SIDE // stride)
            return stride * max(cells, math.ceil(MIN_SIDE / stride))

        return [(snapped(f * height), snapped(f * width)) for f in factors or [largest]]

    def _maps(self, image: Pixels) -> dict[str, Array]:
        network = self.network
        with torch.inference_mode():
            pixels = torch.from_numpy(network.normalise(image)).permute(2, 0, 1)[None]
            pool4, pool5 = network.backbone.maps(network.upload(pixels))
        return {
            name: network.to_half(values[0].permute(1, 2, 0))
            for name, values in (("pool4", pool4), ("pool5", pool5))
            if name in self.settings.features.stored_maps
        }
