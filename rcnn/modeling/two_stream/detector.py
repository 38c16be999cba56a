"""The whole of `fast` or `faster` as one module, from pixels to scored boxes."""

from collections.abc import Sequence
from itertools import batched

import torch
from torch import Tensor, nn

from rcnn.modeling.postprocessing import Scored
from rcnn.modeling.two_stream.maps import Quantised, TwoStreamMaps, View, in_pairs
from rcnn.modeling.two_stream.network import TwoStreamRCNN
from rcnn.modeling.two_stream.sizes import fine_sizes, semantic_size
from rcnn.modeling.two_stream.streams import FineStream, SemanticStream, resized
from rcnn.runtime.tracing import Tensors, for_each


class TwoStreamDetector(nn.Module):
    """A run caches what passes from the two streams to the network, and trains that on it."""

    def __init__(self, semantic: SemanticStream, fine: FineStream, network: TwoStreamRCNN) -> None:
        super().__init__()
        self.semantic, self.fine, self.network = semantic, fine, network

    def forward(self, images: Tensor, proposals: Sequence[Tensor] = ()) -> list[Tensors]:
        """Return the columns of `Scored` for each of (B, H, W, 3) images in RGB bytes.

        A network without an RPN needs each image's (N, 4) `proposals`.
        """
        settings, image_hw = self.network.settings, tuple(images.shape[1:3])
        sizes = fine_sizes(torch.tensor(image_hw), settings.fine)
        finest = resized(images, sizes[0])
        size = semantic_size(sizes[0], settings.maps.pixels, self.semantic.strides[0])
        _, values, steps = self.semantic(finest, size)

        def at_scale(row: Tensor) -> Tensors:
            (_, *parts), scale, columns = self.fine(finest, row[1:]), row.tolist()[0], []
            for n in range(len(images)):
                view = View(in_pairs([each[n] for each in parts]), scale, is_mirrored=False)
                maps = TwoStreamMaps(image_hw, Quantised(values[n], steps[n]), [view])
                columns += self.network(maps, view, *proposals[n : n + 1])
            return tuple(columns)

        numbered = torch.cat([torch.arange(sizes.shape[0])[:, None], sizes], 1)
        return list(batched(for_each(at_scale, numbered), len(Scored._fields)))
