"""Either kind of trained Fast R-CNN as a frozen network, which scores regions or proposes them."""

from collections.abc import Mapping
from itertools import batched
from pathlib import Path
from typing import Literal

import torch
from safetensors.numpy import load_file
from torch import Tensor, nn

from rcnn.modeling.build_fast_rcnn import from_tensors
from rcnn.modeling.fast_rcnn import Pyramid
from rcnn.modeling.two_stream.gate import Gate
from rcnn.modeling.two_stream.maps import CELL, STRIDES, TwoStreamMaps, View, in_pairs
from rcnn.modeling.two_stream.network import MAPS, TwoStreamRCNN
from rcnn.runtime.frozen import Frozen
from rcnn.runtime.tracing import Tensors
from rcnn.settings import Settings
from rcnn.settings.fields import maps_behind

# A network proposes, or scores its own proposals, or scores those that follow its other inputs.
Job = Literal["propose", "detect", "score"]
GRID_HW = 13, 17  # of the examples' maps


class TwoStreamHead(Frozen):
    """It works on one view. Its layers are so small that they stay in fp32."""

    title = "the detector's heads"

    def __init__(self, file: Path, settings: Settings, job: Job) -> None:
        super().__init__()
        self.network, self._job = TwoStreamRCNN.from_tensors(load_file(file), settings), job
        self.stored, self.facts = (self.network,), {}
        self._maps = MAPS - bool(self.network.neck.last_stage)  # It then takes no semantic map.

    def prepare_for_tracing(self, int8: bool) -> None:
        """Stand in for the layers that grow with a dataset, since a trace treats 1 specially."""
        head, gate = self.network.head, self.network.gate
        head.scores = nn.Linear(head.scores.in_features, 8)
        self.network.gate = Gate(5, gate.prototypes.shape[1])

    def example(self) -> Tensors:
        channels, maps = self.network.get_buffer("sizes")[:MAPS].tolist(), []
        for count, stride in zip(channels, (CELL, *STRIDES), strict=True):
            shape = *(side * CELL // stride for side in GRID_HW), count
            maps += [torch.zeros(shape, dtype=torch.int8), torch.ones(count)]
        return torch.tensor([200, 300, 0]), *maps[-2 * self._maps :], *_example_proposals(self._job)

    def forward(self, place: Tensor, *inputs: Tensor) -> Tensors:
        """Take the photo's height and width and the view's scale, and then the quantised maps."""
        (*image_hw, scale), stored = place.tolist(), in_pairs(inputs[: 2 * self._maps])
        view = View(stored[-len(STRIDES) :], scale, is_mirrored=False)
        maps = TwoStreamMaps(tuple(image_hw), stored[0] if self._maps == MAPS else None, [view])
        if self._job == "propose":
            return self.network.propose(maps, view)
        return self.network(maps, view, *inputs[2 * self._maps :])


class PublishedHead(Frozen):
    """It works on all the scales of an image at once."""

    title = "the detector's heads"

    def __init__(
        self, file: Path, settings: Settings, job: Job, channels: Mapping[str, int]
    ) -> None:
        """The `channels` of each of the backbone's layers are needed only for a trace."""
        super().__init__()
        self.network, self._job = from_tensors(load_file(file), settings), job
        self.stored, self.facts = (self.network,), {}
        self._channels = channels

    def prepare_for_torch(self, dtype: torch.dtype) -> None:
        """Round only the weights. The anchors and the box statistics stay in fp32."""
        self.dtype = dtype
        for weights in self.parameters():
            weights.data = weights.data.to(dtype)

    def example(self) -> Tensors:
        settings = self.network.settings
        scales = len(settings.maps.short_sides) or 1
        maps = (
            torch.zeros(
                *(side + 5 * scale - 3 * n for side in GRID_HW), self._channels[name]
            ).half()
            for scale in range(scales)
            for n, name in enumerate(maps_behind(settings.features.layer))
        )
        sizes = torch.tensor([[200, 300]] * (1 + scales))
        return sizes, *maps, *_example_proposals(self._job)

    def forward(self, sizes: Tensor, *inputs: Tensor) -> Tensors:
        """Take the photo's height and width and then each scale's, and each scale's maps."""
        settings, (image_hw, *input_hws) = self.network.settings, map(tuple, sizes.tolist())
        layers = len(maps_behind(settings.features.layer))
        maps, given = inputs[: layers * len(input_hws)], inputs[layers * len(input_hws) :]
        by_scale = batched((each.to(self.dtype) for each in maps), layers)
        pyramid = Pyramid(list(by_scale), input_hws, image_hw)
        if self._job != "propose":
            return self.network(pyramid, *given)
        # Without `rpn.candidates`, the proposals serve training.
        rpn = settings.rpn
        candidates = rpn.candidates if "rpn.candidates" in settings else rpn.train_candidates
        return (self.network.propose(pyramid, candidates),)


def _example_proposals(job: Job) -> list[Tensor]:
    return [torch.tensor([[10.0, 20, 110, 90]] * 7)] if job == "score" else []
