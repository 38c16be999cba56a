"""Fast R-CNN on windows of two-stream maps, which with an RPN is Faster R-CNN."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from rcnn.arrays import Array
from rcnn.modeling.build_fast_rcnn import load_trained
from rcnn.modeling.rpn import kept_by_nms
from rcnn.modeling.two_stream.box_head import TwoStreamBoxHead, appearance
from rcnn.modeling.two_stream.edge_head import EdgeHead
from rcnn.modeling.two_stream.gate import Gate
from rcnn.modeling.two_stream.maps import TwoStreamMaps
from rcnn.modeling.two_stream.neck import Pyramids, TwoStreamNeck
from rcnn.modeling.two_stream.rpn import CentreRPN
from rcnn.modeling.two_stream.windows import Window, Windows, covering
from rcnn.settings import Settings

MARK = "gate.cut"  # Only this network has a tensor of that name.
LEAST_LOGIT = -3.0  # Every cell that ranks above this is a candidate, so a crowd meets no cap.
LEAST_CANDIDATES = 300
SAME_BOX = 0.8  # Of rough boxes with more IoU than this, only the best is made tight.
EDGE_PASSES, EDGE_BATCH = 2, 256
DOUBT_WEIGHT = -15  # The doubt about a box's edges adds to its score's logarithm with this weight.


class Regions(NamedTuple):
    """One window's proposals, best first."""

    boxes: Tensor  # (N, 4) in the window's pixels
    objectness: Tensor  # (N,) log probabilities, which are 0 for proposals from elsewhere

    def some(self, index: Tensor | slice) -> "Regions":
        return Regions(self.boxes[index], self.objectness[index])


def clipped(boxes: Tensor, sizes: Tensor) -> Tensor:
    """Cut (B, N, 4) boxes to windows of (B, 2) sizes, but leave each a pixel wide and high."""
    starts = boxes[..., :2].clamp(0).minimum(sizes[:, None] - 1)
    return torch.cat([starts, boxes[..., 2:].minimum(sizes[:, None]).maximum(starts + 1)], 2)


class TwoStreamRCNN(nn.Module):
    """A neck, perhaps an RPN, a box head, an edge head and a gate."""

    def __init__(
        self, channels: Sequence[int], classes: int, width: int, settings: Settings, has_rpn: bool
    ) -> None:
        """Take the `channels` of the semantic map, and then of each fine one."""
        super().__init__()
        self.settings, head, narrow = settings, settings.head, settings.fine.width
        self.register_buffer("sizes", torch.tensor([*channels, classes, width]))
        self.neck = TwoStreamNeck(channels, head.neck, narrow, head.blocks)
        self.rpn = CentreRPN(narrow, settings.rpn.width) if has_rpn else None
        self.head = TwoStreamBoxHead(channels[0], classes, width, settings)
        self.edges = EdgeHead(narrow + channels[1])
        self.gate = Gate(1, channels[0])
        self.to(memory_format=torch.channels_last)

    @classmethod
    def from_tensors(cls, tensors: dict[str, Array], settings: Settings) -> Self:
        *channels, classes, width = tensors["sizes"].tolist()
        with torch.device("meta"):
            network = cls(channels, classes, width, settings, "rpn.hidden.bias" in tensors)
            network.gate = Gate(*tensors["gate.prototypes"].shape)
        return load_trained(network, network.head.hidden, tensors)

    def propose(self, maps: TwoStreamMaps) -> Tensor:
        """Return the RPN's (N, 4) proposals in the photo's pixels, best first."""

        def in_window(window: Window, pyramids: Pyramids) -> tuple[Tensor, ...]:
            boxes, objectness = self._proposals(window, pyramids)
            return window.to_photo(boxes), objectness

        boxes, objectness = self._in_windows(in_window, maps)
        return boxes[objectness.argsort(descending=True, stable=True)]

    def forward(self, maps: TwoStreamMaps, proposals: Tensor | None = None) -> tuple[Tensor, ...]:
        """Score an image's (N, 4) proposals or else the RPN's, and return the columns of `Scored`.

        There is a row for each box and class above `detect.min_probability`, in no order.
        """

        def in_window(window: Window, pyramids: Pyramids) -> tuple[Tensor, ...]:
            if proposals is None:
                regions = self._proposals(window, pyramids).some(self.settings.propose.first)
            else:
                given = window.from_photo(proposals)
                regions = Regions(given, given.new_zeros(len(given))).some(
                    window.answers_for(given)
                )
            boxes, scores, classes, before, first_scores = self._scored(pyramids, regions)
            return window.to_photo(boxes), scores, classes, window.to_photo(before), first_scores

        return self._in_windows(in_window, maps)

    def _in_windows(
        self, work: Callable[[Window, Pyramids], tuple[Tensor, ...]], maps: TwoStreamMaps
    ) -> tuple[Tensor, ...]:
        """Do the work in one window at a time, and join each of the columns that it gives."""
        found = (work(window, self.neck(Windows.of([window]))) for window in covering(maps))
        return tuple(map(torch.cat, zip(*found, strict=True)))

    def _proposals(self, window: Window, pyramids: Pyramids) -> Regions:
        assert self.rpn
        guesses = self.rpn(pyramids.maps)
        ranks = guesses.ranks[0]
        best = ranks.topk(min(LEAST_CANDIDATES, len(ranks))).indices
        index = (ranks > LEAST_LOGIT).index_fill(0, best, True).nonzero()[:, 0]
        index = index[guesses.logits[0, index].argsort(descending=True, stable=True)]
        boxes = clipped(guesses.boxes(index[None]), pyramids.sizes)[0]
        found = Regions(boxes, functional.logsigmoid(guesses.logits[0, index]))
        found = found.some(kept_by_nms(boxes, self.settings.rpn.nms))
        return found.some(window.answers_for(found.boxes))

    def _scored(self, pyramids: Pyramids, regions: Regions) -> tuple[Tensor, ...]:
        rules, prior = self.settings.detect, regions.objectness[:, None]
        least = math.log(rules.min_probability) if rules.min_probability else -math.inf
        scores, boxes = self.head(pyramids, regions.boxes[None])
        first_scores, boxes = scores[0, :, 1:] + prior, clipped(boxes, pyramids.sizes)
        best, index = first_scores.amax(1).sort(descending=True, stable=True)
        index = index[best > least]
        index = index[kept_by_nms(boxes[0, index], SAME_BOX)]
        boxes, proposals = boxes[:, index], regions.boxes[index]
        scores = first_scores = first_scores[index]

        # A traced graph has no count of boxes to divide by.
        parts = [boxes] if torch.compiler.is_compiling() else boxes.split(EDGE_BATCH, 1)
        batches = (self._tightened(pyramids, each) for each in parts)
        boxes, doubts = (torch.cat(each, 1) for each in zip(*batches, strict=True))
        if rules.rescore:
            scores = (scores + self.head(pyramids, boxes)[0][0, :, 1:] + prior[index]) / 2
        gate = self.gate(appearance(pyramids.frozen_semantic, boxes)[0])
        scores = scores + (gate + DOUBT_WEIGHT * doubts[0])[:, None]
        rows, classes = (scores > least).nonzero().T
        before = proposals[rows], first_scores[rows, classes]
        return boxes[0, rows], scores[rows, classes], classes, *before

    def _tightened(self, pyramids: Pyramids, boxes: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (B, N, 4) boxes after the edge head's passes, and its last doubts."""
        for _ in range(EDGE_PASSES):
            edges = self.edges(pyramids, boxes)
            boxes = clipped(edges.boxes, pyramids.sizes)
        return boxes, edges.doubts
