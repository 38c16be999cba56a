"""Running a trained `FastRCNN` on a device, with arrays in and arrays out."""

from typing import Any, Protocol

import torch

from rcnn.arrays import Array, Boxes
from rcnn.inference.two_stream import FrozenTwoStream
from rcnn.modeling.build_fast_rcnn import from_tensors
from rcnn.modeling.fast_rcnn import Pyramid
from rcnn.modeling.features.pooled import ImageMaps
from rcnn.modeling.postprocessing import Scored
from rcnn.modeling.two_stream.network import MARK
from rcnn.runtime.hardware import Hardware
from rcnn.runtime.on_device import OnDevice
from rcnn.settings import Settings
from rcnn.settings.fields import maps_behind


class FrozenNetwork(Protocol):
    """Either kind of Fast R-CNN. Each takes the maps that it was trained on."""

    def propose(self, maps: Any) -> Boxes: ...

    def score(self, maps: Any, proposals: Boxes | None = None) -> Scored: ...


def frozen_network(
    tensors: dict[str, Array], settings: Settings, hardware: Hardware
) -> FrozenNetwork:
    """Load the kind of network that the tensors belong to."""
    return (FrozenTwoStream if MARK in tensors else FrozenFastRCNN)(tensors, settings, hardware)


class FrozenFastRCNN(OnDevice):
    """The network of a model's `tensors`. Several threads may call it at once."""

    def __init__(self, tensors: dict[str, Array], settings: Settings, hardware: Hardware) -> None:
        super().__init__(hardware)
        self.network = from_tensors(tensors, settings).eval().requires_grad_(False)
        # Only the weights are rounded. The anchors and the box statistics stay in fp32.
        for weights in self.network.parameters():
            weights.data = weights.data.to(self.dtype)
        self.call(self.network.to, self.device)

    def propose(self, maps: ImageMaps) -> Boxes:
        """Return the RPN's proposals, best first. Without `rpn.candidates`, they serve training."""
        rpn = (settings := self.network.settings).rpn
        candidates = rpn.candidates if "rpn.candidates" in settings else rpn.train_candidates
        return self.run(lambda: self.network.propose(self._pyramid(maps), candidates).cpu().numpy())

    def score(self, maps: ImageMaps, proposals: Boxes | None = None) -> Scored:
        """Score the proposals, or else the RPN's."""

        def forward() -> Scored:
            boxes = None if proposals is None else torch.from_numpy(proposals).to(self.device)
            return Scored(
                *(each.cpu().numpy() for each in self.network(self._pyramid(maps), boxes))
            )

        return self.run(forward).ranked(self.network.settings.detect)

    def _pyramid(self, maps: ImageMaps) -> Pyramid:
        layers = (maps.layers[name] for name in maps_behind(self.network.settings.features.layer))
        scales = [
            [self.upload(torch.from_numpy(m)) for m in each] for each in zip(*layers, strict=True)
        ]
        return Pyramid(scales, maps.input_hws, maps.image_hw)
