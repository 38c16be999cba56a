"""Either kind of Faster R-CNN as one module, from an image's pixels to its final detections.

It only joins the frozen networks that `Detector` runs in turn, so that they can be one graph.
"""

from collections.abc import Sequence
from itertools import chain

import torch
from torch import Tensor

from rcnn.modeling.features.maps import sizes_by_scale
from rcnn.modeling.postprocessing import Scored, Sigmoids, final
from rcnn.modeling.two_stream.sizes import fine_sizes, semantic_size
from rcnn.ops.images import Normaliser
from rcnn.ops.tensor_resizing import area_resized, resized
from rcnn.runtime.frozen import Frozen
from rcnn.runtime.loops import for_each
from rcnn.runtime.tracing import Tensors, apart
from rcnn.settings import Settings


class WholeDetector(Frozen):
    """Takes (H, W, 3) RGB bytes, and gives boxes, probabilities and classes, best first."""

    title = "the detector"

    def __init__(
        self, parts: Sequence[Frozen], settings: Settings, sigmoids: Sigmoids | None
    ) -> None:
        """The `parts` are its one or two backbones, the fine one last, and then the heads."""
        super().__init__()
        self.parts, self.stored, self.facts = tuple(parts), (), {}
        self._settings, self._sigmoids = settings, sigmoids

    def example(self) -> Tensors:
        return (torch.zeros(50, 60, 3).byte(),)

    def forward(self, image: Tensor) -> Tensors:
        settings, image_hw = self._settings, torch.tensor(image.shape[:2])
        score = self._on_two_streams if settings.is_two_stream else self._on_one_stream
        scored = Scored(*score(image, image_hw)).ranked(settings.detect)
        sigmoids = self._sigmoids and Sigmoids._make(map(torch.from_numpy, self._sigmoids))
        boxes, scores, classes = map(torch.as_tensor, final(scored, settings, sigmoids))
        return boxes, scores.float(), classes.long()

    def _on_two_streams(self, image: Tensor, image_hw: Tensor) -> tuple:
        (*semantic, fine, heads), settings = self.parts, self._settings
        sizes = fine_sizes(image_hw, settings.fine)
        finest, semantic_map = resized(image[None], sizes[0]), list[Tensor]()
        if semantic:
            size = semantic_size(sizes[0], settings.maps.pixels, semantic[0].facts["stride"])
            _, *semantic_map = apart(semantic[0], finest, size)

        def at_scale(scale: Tensor) -> Tensors:
            _, *fine_maps = apart(fine, finest, sizes[scale][0])
            maps = (each[0] for each in chain(semantic_map, fine_maps))
            return apart(heads, torch.cat([image_hw, scale]), *maps)

        return for_each(at_scale, torch.arange(sizes.shape[0])[:, None])

    def _on_one_stream(self, image: Tensor, image_hw: Tensor) -> tuple:
        (backbone, heads), maps = self.parts, list[Tensor]()
        normalise = Normaliser(backbone.facts["mean"], backbone.facts["std"])
        gains, shifts = map(torch.from_numpy, (normalise.gains, normalise.shifts))
        sizes = sizes_by_scale(image_hw, self._settings.maps, backbone.facts["stride"])
        for size in sizes:
            maps += apart(backbone, area_resized(image, size) * gains + shifts)
        return apart(heads, torch.cat([image_hw[None], sizes]), *maps)
