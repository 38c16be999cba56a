"""R-CNN's features: every region is warped and goes through the network by itself."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from rcnn.arrays import Array, Boxes, Pixels
from rcnn.modeling.features.overflow import finite
from rcnn.modeling.features.regions import FeatureTable, RegionFeatures
from rcnn.ops import warp
from rcnn.ops.images import Normaliser, fit, resize_labels
from rcnn.runtime.blueprint import Blueprint
from rcnn.runtime.choice import start
from rcnn.runtime.hardware import Hardware
from rcnn.settings import Features, Settings

if TYPE_CHECKING:  # It loads numba, which `predict` should not wait for.
    from rcnn.proposals.masks import Masks

# Batches are sized in input pixels. A CPU is quickest while a batch's maps stay in its cache.
CPU_BATCH_PIXELS = 2**18
GPU_BATCH_PIXELS = 2**24
MIN_BATCH = 16


class WarpExtractor:
    """An extractor that warps each region to a square crop and runs the backbone on it."""

    def __init__(
        self, file: Path, settings: Features, layers: Sequence[str], hardware: Hardware
    ) -> None:
        grids = {"pool4": settings.pool4_grid, "pool5": settings.pool5_grid}
        options = {"size": settings.size, "layers": layers, "grids": grids}
        blueprint = Blueprint("rcnn.modeling.frozen_backbone.WarpNetwork", (file,), options)
        # An image's regions are enough to keep every thread busy.
        self.network = network = start(blueprint, replace(hardware, together=False))
        self.settings, self.layers, self.grids = settings, layers, network.facts["grids"]
        self._normalise = Normaliser(network.facts["mean"], network.facts["std"])
        pixels = CPU_BATCH_PIXELS if network.on_cpu else GPU_BATCH_PIXELS
        self.batch = max(MIN_BATCH, pixels // settings.size**2)

    def __call__(
        self, image: Pixels, boxes: Boxes, masks: "Masks | None" = None
    ) -> dict[str, Array]:
        """Return an (N, D) fp16 matrix for each layer, for (N, 4) boxes in the image's pixels.

        A map is flattened by channel, row and column. If the boxes' `masks` are given, everything
        outside a region takes the mean colour.
        """
        network, settings = self.network, self.settings
        small, scale = fit(image, settings.max_pixels)
        pixels = self._normalise(small)
        if network.on_cpu:
            crop = partial(warp.warp_with_opencv, pixels)
        else:
            crop = partial(warp.warp_with_torch, network.run(lambda: network.upload(pixels)))
        plan = warp.plan(boxes * scale, small.shape, settings.size, settings.padding, settings.warp)
        superpixels = resize_labels(masks.superpixels, small.shape) if masks else None
        features = {n: np.empty((len(boxes), self.width(n)), np.float16) for n in self.layers}

        def extract(batch: slice) -> None:
            crops = crop(warps := warp.Warps(plan.source[batch], plan.target[batch], plan.size))
            if masks and superpixels is not None:
                own = warp.warp_masks(superpixels, masks.members(batch), warps)
                crops *= own if network.on_cpu else network.upload(own)
            for name, values in zip(self.layers, network.forward(crops), strict=True):
                features[name][batch] = finite(values, network)

        network.in_batches(extract, len(boxes), self.batch)
        return features

    def plain_and_masked(self, image: Pixels, masks: "Masks") -> dict[str, Array]:
        """Return the features without and with masking, under keys like "full/fc7" and "fg/fc7"."""
        halves = {"full": self(image, masks.boxes), "fg": self(image, masks.boxes, masks)}
        return {f"{half}/{name}": rows for half in halves for name, rows in halves[half].items()}

    def regions(self, image: Pixels, boxes: Boxes, settings: Settings) -> RegionFeatures:
        """Return the features of (N, 4) boxes in the image's pixels, all extracted at once."""
        return FeatureTable(self(image, boxes))

    def width(self, layer: str) -> int:
        """Return the length of a region's feature vector for that layer."""
        return self.network.facts["channels"][layer] * self.grids.get(layer, 1) ** 2
