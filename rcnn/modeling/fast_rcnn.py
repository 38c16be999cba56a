"""Fast R-CNN on a backbone's maps, which with an RPN is Faster R-CNN."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from rcnn.modeling.box_head import BoxHead
from rcnn.modeling.neck import Neck
from rcnn.modeling.postprocessing import rescore
from rcnn.modeling.rpn import RPNHead, best_proposals, grid_anchors
from rcnn.ops.boxes import apply_deltas, best_scales, scaled
from rcnn.runtime.loops import in_batches
from rcnn.settings import Settings

CPU_BATCH, GPU_BATCH = 512, 2048  # The box head takes this many regions at a time.


class Pyramid(NamedTuple):
    """One image's maps at each of its scales. Most recipes have one scale."""

    maps: Sequence[Sequence[Tensor]]  # By scale, then by layer. Each is (H, W, C).
    input_hws: Sequence[tuple[int, int]]  # The image was resized to these.
    image_hw: tuple[int, ...]


class FastRCNN(nn.Module):
    """A neck, a box head and perhaps an RPN. All boxes here are in the photo's pixels."""

    def __init__(
        self, channels: int, classes: int, width: int, settings: Settings, has_rpn: bool = False
    ) -> None:
        super().__init__()
        self.settings, head = settings, settings.head
        self.register_buffer("sizes", torch.tensor([channels, classes, width]))
        self.neck = Neck(channels, head.neck, head.blocks if head.neck else 0)
        self.head = BoxHead(self.neck.channels, classes, width, settings.pooling, head.shared_boxes)
        self.rpn = RPNHead(self.neck.channels, settings.rpn) if has_rpn else None
        self.to(memory_format=torch.channels_last)

    def forward(self, pyramid: Pyramid, proposals: Tensor | None = None) -> tuple[Tensor, ...]:
        """Score the (N, 4) proposals, or else the RPN's, and return the columns of `Scored`.

        There is a row for each box and class above `detect.min_probability`, in no order.
        """
        rules, necks = self.settings.detect, [self.neck(maps) for maps in pyramid.maps]
        if proposals is None:
            proposals = self._propose(pyramid, necks, self.settings.rpn.candidates)
            proposals = proposals[self.settings.propose.first]
        head = partial(self._classify, pyramid, necks)
        first_scores, deltas = head(proposals)
        boxes, scores = proposals, first_scores
        if rules.rescore:  # Each box moves as its likeliest class says, and is regressed again.
            best, likeliest = first_scores.max(1)
            above_threshold = (best.exp() > rules.min_probability).nonzero()[:, 0]
            proposals, first_scores = proposals[above_threshold], first_scores[above_threshold]
            deltas = deltas[above_threshold, likeliest[above_threshold]]
            boxes = apply_deltas(proposals, deltas, pyramid.image_hw)
            scores, deltas = rescore(head, boxes, first_scores)
        index, classes = (scores.exp() > rules.min_probability).nonzero().T
        boxes = apply_deltas(boxes[index], deltas[index, classes], pyramid.image_hw)
        before = proposals[index], first_scores[index, classes]
        return boxes, scores[index, classes], classes, *before

    def propose(self, pyramid: Pyramid, candidates: int) -> Tensor:
        """Return the RPN's proposals from its best `candidates` anchors, best first."""
        return self._propose(pyramid, [self.neck(maps) for maps in pyramid.maps], candidates)

    def _propose(self, pyramid: Pyramid, necks: list[Tensor], candidates: int) -> Tensor:
        assert self.rpn
        scales = []
        for neck, input_hw in zip(necks, pyramid.input_hws, strict=True):
            anchors = grid_anchors(self.rpn.shapes, neck.shape[:2], input_hw)
            scales.append((scaled(anchors, input_hw, pyramid.image_hw), *self.rpn(neck)))
        anchors, logits, deltas = map(torch.cat, zip(*scales, strict=True))
        rpn = self.settings.rpn
        return best_proposals(anchors, logits, deltas, pyramid.image_hw, rpn, candidates)

    def _classify(
        self, pyramid: Pyramid, necks: list[Tensor], boxes: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return (N, K) log probabilities and (N, K, 4) deltas, each box's from its best scale."""
        scores = boxes.new_zeros(boxes.shape[0], len(self.head.means))
        deltas = boxes.new_zeros(*scores.shape, 4)
        choice = best_scales(boxes, pyramid.image_hw, pyramid.input_hws)
        size = CPU_BATCH if boxes.is_cpu else GPU_BATCH
        for scale, (neck, input_hw) in enumerate(zip(necks, pyramid.input_hws, strict=True)):
            index = (choice == scale).nonzero()[:, 0]
            resized = scaled(boxes[index], pyramid.image_hw, input_hw)
            outputs = in_batches(partial(self.head, neck, input_hw=input_hw), resized, size)
            logits, standardised = (each.float() for each in outputs)
            scores[index], deltas[index] = logits.log_softmax(1)[:, 1:], standardised
        return scores, deltas * self.head.deviations + self.head.means
