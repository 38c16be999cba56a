"""Making an image's semantic and fine maps, with arrays in and arrays out."""

import threading
from pathlib import Path

import numpy as np

from rcnn.arrays import Array, Pixels
from rcnn.modeling.features.overflow import finite
from rcnn.modeling.two_stream.maps import Quantised, TwoStreamMaps, View, in_pairs
from rcnn.modeling.two_stream.sizes import fine_sizes, semantic_size
from rcnn.runtime.blueprint import Blueprint
from rcnn.runtime.choice import start
from rcnn.runtime.hardware import Hardware
from rcnn.runtime.memory import trim_heaps
from rcnn.runtime.runner import Runner
from rcnn.settings import Settings
from rcnn.settings.sections import Fine

LARGE = 8_000_000  # Images of which more pixels are read take turns, which bounds the memory.
LARGE_IMAGES_TURN = threading.RLock()


def is_large(image_pixels: int, fine: Fine) -> bool:
    return min(image_pixels, fine.pixels) > LARGE


class FineExtractor:
    """Makes an image's view at each scale."""

    def __init__(self, file: Path, settings: Fine, hardware: Hardware) -> None:
        self.blueprint = Blueprint("rcnn.modeling.two_stream.streams.FineStream", (file,), {})
        self.network, self._settings = start(self.blueprint, hardware), settings

    def __call__(self, image: Pixels) -> tuple[list[View], Pixels]:
        """Return the views, and the image at the finest scale."""
        first, *others = fine_sizes(np.array(image.shape[:2]), self._settings)
        alone = first.prod() > LARGE
        finest, maps = _through(self.network, image, first, alone)
        by_scale = maps, *(_through(self.network, finest, size, alone)[1] for size in others)
        return [View(each, scale, False) for scale, each in enumerate(by_scale)], finest


class TwoStreamExtractor:
    """Makes all the maps that detection needs."""

    def __init__(
        self, file: Path, fine: FineExtractor, settings: Settings, hardware: Hardware
    ) -> None:
        self.network, self.blueprints, self._fine = fine.network, [fine.blueprint], fine
        self._settings = settings
        if not settings.fine.trains:
            module, layer = (
                "rcnn.modeling.two_stream.streams.SemanticStream",
                settings.features.layer,
            )
            self.blueprints.insert(
                0, Blueprint(module, (file,), {"layer": layer}, settings.maps.int8)
            )
            self.network = start(self.blueprints[0], hardware)

    def __call__(self, image: Pixels) -> TwoStreamMaps:
        views, finest = self._fine(image)
        semantic = None if self._settings.fine.trains else self._semantic(finest)
        return TwoStreamMaps(image.shape[:2], semantic, views)

    def _semantic(self, finest: Pixels) -> Quantised:
        pixels, stride = self._settings.maps.pixels, self.network.facts["stride"]
        size = semantic_size(np.array(finest.shape[:2]), pixels, stride)
        return _through(self.network, finest, size, finest[..., 0].size > LARGE)[1][0]


def _through(
    network: Runner, image: Pixels, size: Array, alone: bool
) -> tuple[Pixels, list[Quantised]]:
    """Return the image at that size, and its maps. If `alone`, it takes a turn on all the cores."""
    if network.on_cpu and alone:
        with LARGE_IMAGES_TURN:
            trim_heaps()  # The last image's thread would otherwise keep its memory.
            shown, *parts = network.on_all_cores(image[None], size)
    else:
        shown, *parts = network(image[None], size)
    maps = in_pairs([each[0] for each in parts])
    return shown[0], [Quantised(values, finite(steps, network)) for values, steps in maps]
