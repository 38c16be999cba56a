"""The whole of `fast` or `faster` as one module, from pixels to scored boxes."""

from collections.abc import Sequence

from torch import Tensor, nn

from rcnn.modeling.two_stream.extraction import TwoStreams
from rcnn.modeling.two_stream.network import TwoStreamRCNN
from rcnn.runtime.parallel import Map


class TwoStreamDetector(nn.Module):
    """A run caches what passes between the two halves, and trains the second on it."""

    def __init__(self, streams: TwoStreams, network: TwoStreamRCNN) -> None:
        super().__init__()
        self.streams, self.network = streams, network

    def forward(
        self, images: Tensor, proposals: Sequence[Tensor | None] = (), each: Map = map
    ) -> list[tuple[Tensor, ...]]:
        """Return the columns of `Scored` for each of (B, H, W, 3) images in RGB bytes.

        A network without an RPN needs each image's (N, 4) `proposals`. `each` runs the backbones
        on the tiles.
        """
        by_image = zip(self.streams(images, each), proposals or [None] * len(images), strict=True)
        return [self.network(maps, given) for maps, given in by_image]
