"""Fast R-CNN on windows of two-stream maps, which with an RPN is Faster R-CNN."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from rcnn.arrays import Array, constant
from rcnn.modeling.build_fast_rcnn import load_trained
from rcnn.modeling.two_stream.box_head import TwoStreamBoxHead, appearance
from rcnn.modeling.two_stream.edge_head import EdgeHead
from rcnn.modeling.two_stream.gate import Gate
from rcnn.modeling.two_stream.last_stage import LastStage
from rcnn.modeling.two_stream.maps import CELL, STRIDES, TwoStreamMaps, View
from rcnn.modeling.two_stream.neck import Pyramids, TwoStreamNeck
from rcnn.modeling.two_stream.rpn import CentreRPN
from rcnn.modeling.two_stream.windows import CORE_AND_MARGIN, Window, Windows, answers_for
from rcnn.ops.nms import nms
from rcnn.ops.tiles import Tile, over_tiles
from rcnn.runtime.loops import in_batches
from rcnn.runtime.tracing import Tensors, apart
from rcnn.settings import Settings

MAPS = 1 + len(STRIDES)  # A window has this many.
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
        self,
        channels: Sequence[int],
        classes: int,
        width: int,
        settings: Settings,
        has_rpn: bool,
        last_stage: LastStage | None = None,
    ) -> None:
        """Take the `channels` of the semantic map, and then of each fine one."""
        super().__init__()
        self.settings, head, narrow = settings, settings.head, settings.fine.width
        self.register_buffer("sizes", torch.tensor([*channels, classes, width]))
        self.neck = TwoStreamNeck(channels, head.neck, narrow, head.blocks, last_stage)
        self.rpn = CentreRPN(narrow, settings.rpn.width) if has_rpn else None
        self.head = TwoStreamBoxHead(channels[0], classes, width, settings)
        self.edges = EdgeHead(narrow + channels[1])
        self.gate = Gate(1, channels[0])
        self.to(memory_format=torch.channels_last)

    @classmethod
    def from_tensors(cls, tensors: dict[str, Array], settings: Settings) -> Self:
        *channels, classes, width = tensors["sizes"].tolist()
        has_rpn, last_stage = "rpn.hidden.bias" in tensors, LastStage.named_by(tensors)
        with torch.device("meta"):
            network = cls(channels, classes, width, settings, has_rpn, last_stage)
            network.gate = Gate(*tensors["gate.prototypes"].shape)
        return load_trained(network, network.head.hidden, tensors)

    def propose(self, maps: TwoStreamMaps, view: View) -> Tensors:
        """Return the RPN's (N, 4) proposals in one view, in the photo's pixels, with objectness."""

        def in_window(tile: Tile) -> Tensors:
            window = Window(maps, view, tile)
            boxes, objectness = apart(self._propose_in, *_inputs(window))
            return window.to_photo(boxes), objectness

        return over_tiles(in_window, view.grid_hw, CORE_AND_MARGIN)

    def forward(self, maps: TwoStreamMaps, view: View, proposals: Tensor | None = None) -> Tensors:
        """Score the (N, 4) proposals or else the RPN's in one view, into the columns of `Scored`.

        There is a row for each box and class above `detect.min_probability`, in no order.
        """

        def in_window(tile: Tile) -> Tensors:
            window = Window(maps, view, tile)
            given = [] if proposals is None else [window.from_photo(proposals)]
            boxes, scores, classes, before, first = apart(self._score_in, *_inputs(window), *given)
            return window.to_photo(boxes), scores, classes, window.to_photo(before), first

        return over_tiles(in_window, view.grid_hw, CORE_AND_MARGIN)

    def _propose_in(self, duty: Tensor, *maps: Tensor) -> Tensors:
        return self._proposals(duty, self._pyramids(maps))

    def _score_in(self, duty: Tensor, *inputs: Tensor) -> Tensors:
        """Take a window's maps, which the proposals follow if there are any."""
        pyramids, given = self._pyramids(inputs[:MAPS]), inputs[MAPS:]
        if given:
            regions = Regions(given[0], torch.zeros_like(given[0][:, 0]))
            return self._scored(pyramids, regions.some(answers_for(regions.boxes, duty)))
        regions = self._proposals(duty, pyramids)
        return self._scored(pyramids, regions.some(self.settings.propose.first))

    def _pyramids(self, maps: Tensors) -> Pyramids:
        semantic, *fine = (each[None] for each in maps)
        sizes = constant([[semantic.shape[2] * CELL, semantic.shape[1] * CELL]], semantic)
        return self.neck(Windows(semantic, fine, sizes))

    def _proposals(self, duty: Tensor, pyramids: Pyramids) -> Regions:
        assert self.rpn
        guesses = self.rpn(pyramids.maps)
        ranks = guesses.ranks[0]
        best = ranks.topk(torch.sym_min(LEAST_CANDIDATES, ranks.shape[0])).indices
        index = (ranks > LEAST_LOGIT).index_fill(0, best, True).nonzero()[:, 0]
        index = index[guesses.logits[0, index].argsort(descending=True, stable=True)]
        boxes = clipped(guesses.boxes(index[None]), pyramids.sizes)[0]
        found = Regions(boxes, functional.logsigmoid(guesses.logits[0, index]))
        found = found.some(nms(boxes, self.settings.rpn.nms))
        return found.some(answers_for(found.boxes, duty))

    def _scored(self, pyramids: Pyramids, regions: Regions) -> tuple[Tensor, ...]:
        rules = self.settings.detect
        least = math.log(rules.min_probability) if rules.min_probability else -math.inf
        regions = regions.some(regions.objectness > least)  # No score exceeds its objectness.
        prior = regions.objectness[:, None]
        scores, boxes = self.head(pyramids, regions.boxes[None])
        first_scores, boxes = scores[0, :, 1:] + prior, clipped(boxes, pyramids.sizes)
        best, index = first_scores.amax(1).sort(descending=True, stable=True)
        index = index[best > least]
        index = index[nms(boxes[0, index], SAME_BOX)]
        boxes, proposals = boxes[:, index], regions.boxes[index]
        scores = first_scores = first_scores[index]

        boxes, doubts = in_batches(partial(self._tightened, pyramids), boxes[0], EDGE_BATCH)
        boxes = boxes[None]
        if rules.rescore:
            scores = (scores + self.head(pyramids, boxes)[0][0, :, 1:] + prior[index]) / 2
        gate = self.gate(appearance(pyramids.frozen_semantic, boxes)[0])
        scores = scores + (gate + DOUBT_WEIGHT * doubts)[:, None]
        rows, classes = (scores > least).nonzero().T
        before = proposals[rows], first_scores[rows, classes]
        return boxes[0, rows], scores[rows, classes], classes, *before

    def _tightened(self, pyramids: Pyramids, boxes: Tensor) -> tuple[Tensor, Tensor]:
        """Return one window's (N, 4) boxes after the edge head's passes, and its last doubts."""
        for _ in range(EDGE_PASSES):
            edges = self.edges(pyramids, boxes[None])
            boxes = clipped(edges.boxes, pyramids.sizes)[0]
        return boxes, edges.doubts[0]


def _inputs(window: Window) -> Tensors:
    semantic = window.semantic()
    return window.duty(semantic), semantic, *window.fine()
