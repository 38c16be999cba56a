"""Running the two-stream network on a device, with arrays in and arrays out."""

import threading
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from rcnn.arrays import Array, Boxes, Pixels
from rcnn.modeling.frozen_backbone import FrozenBackbone
from rcnn.modeling.postprocessing import Scored
from rcnn.modeling.two_stream.detector import TwoStreamDetector
from rcnn.modeling.two_stream.extraction import FineStream, TwoStreams, as_batch
from rcnn.modeling.two_stream.maps import TwoStreamMaps, View
from rcnn.modeling.two_stream.network import TwoStreamRCNN
from rcnn.runtime.hardware import Hardware
from rcnn.runtime.memory import trim_heaps
from rcnn.runtime.on_device import OnDevice
from rcnn.runtime.parallel import Map
from rcnn.settings import Settings
from rcnn.settings.sections import Fine

LARGE = 8_000_000  # Images of which more pixels are read take turns, which bounds the memory.
LARGE_IMAGES_TURN = threading.RLock()


def is_large(image_pixels: int, fine: Fine) -> bool:
    return min(image_pixels, fine.pixels) > LARGE


class TwoStreamExtractor:
    """Makes an image's maps, and brings them to the host."""

    def __init__(self, network: FrozenBackbone, fine: FrozenBackbone, settings: Settings) -> None:
        self.network, self.streams = network, TwoStreams(network, fine, settings)
        if settings.maps.int8:
            network.quantise()

    def __call__(self, image: Pixels) -> TwoStreamMaps:
        def maps(images: Tensor, each: Map) -> TwoStreamMaps:
            return self.streams(images, each)[0].to("cpu")

        return _on_threads(self.network, maps, image, self.streams.fine.settings)


def mirrored_views(network: FrozenBackbone, fine: Fine) -> Callable[[Pixels], list[View]]:
    """Return the function that makes the views of an image's mirror image."""
    stream = network.call(FineStream(network, fine).to, network.device)

    def views(images: Tensor, each: Map) -> list[View]:
        (own,), _ = stream.views(images, each, is_mirrored=True)
        return [view.to("cpu") for view in own]

    return lambda image: _on_threads(network, views, image, fine)


def _on_threads[Result](
    network: OnDevice, forward: Callable[[Tensor, Map], Result], image: Pixels, fine: Fine
) -> Result:
    """Give an image to one of the network's threads, or a large one's tiles to all of them."""
    if network.on_cpu and is_large(image.shape[0] * image.shape[1], fine):
        with LARGE_IMAGES_TURN:
            trim_heaps()  # The last image's thread would otherwise keep its memory.
            return forward(as_batch(image, network.device), network.map)
    return network.infer(lambda: forward(as_batch(image, network.device), map))


class FrozenTwoStream(OnDevice):
    """The network of a model's `tensors`. Several threads may call it at once.

    Its layers are so small that they stay in fp32, whatever the backbones' precision.
    """

    def __init__(self, tensors: dict[str, Array], settings: Settings, hardware: Hardware) -> None:
        super().__init__(hardware)
        self.network = TwoStreamRCNN.from_tensors(tensors, settings).eval().requires_grad_(False)
        self.call(self.network.to, self.device)

    def propose(self, maps: TwoStreamMaps) -> Boxes:
        """Return the RPN's proposals, best first."""
        return self.infer(lambda: self.network.propose(maps.to(self.device)).cpu().numpy())

    def score(self, maps: TwoStreamMaps, proposals: Boxes | None = None) -> Scored:
        """Score the proposals, or else the RPN's."""
        return self.infer(
            lambda: self._scored(self.network(maps.to(self.device), self._sent(proposals)))
        )

    def score_image(self, streams: TwoStreams, image: Pixels, proposals: Boxes | None) -> Scored:
        """Do the same from the pixels, without the maps leaving the device."""
        whole = TwoStreamDetector(streams, self.network)

        def scored(images: Tensor, each: Map) -> Scored:
            return self._scored(whole(images, [self._sent(proposals)], each)[0])

        return _on_threads(self, scored, image, streams.fine.settings)

    def _sent(self, proposals: Boxes | None) -> Tensor | None:
        return None if proposals is None else torch.from_numpy(proposals).to(self.device)

    def _scored(self, columns: Sequence[Tensor]) -> Scored:
        found = Scored(*(each.cpu().numpy() for each in columns))
        return found.ranked(self.network.settings.detect)
