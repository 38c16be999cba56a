"""Running trained Fast or Faster R-CNN layers on an image's maps."""

import numpy as np
import torch
from torch import Tensor

from rcnn.arrays import Array, Boxes
from rcnn.boxes import as_boxes
from rcnn.detection import Scored, moved
from rcnn.fast.anchors import anchors_over, best_proposals
from rcnn.fast.network import FastRcnn
from rcnn.features.pooled import ImageMaps
from rcnn.hardware import Hardware
from rcnn.images import box_scale
from rcnn.networks.on_device import OnDevice
from rcnn.settings import Settings

CPU_BATCH, GPU_BATCH = 256, 2048  # regions


class FastLayers(OnDevice):
    def __init__(self, network: FastRcnn, settings: Settings, hardware: Hardware) -> None:
        super().__init__(hardware)
        self.settings, head = settings, network.head
        self._means, self._deviations = head.means.numpy().copy(), head.deviations.numpy().copy()
        self.network = self.call(network.eval().requires_grad_(False).to, self.device, self.dtype)

    def propose(self, maps: ImageMaps, candidates: int) -> Boxes:
        return self.map(lambda _: self._propose(maps, self._necks(maps), candidates), [0])[0]

    def score(self, maps: ImageMaps, proposals: Boxes | None = None) -> Scored:
        """Without `proposals`, the RPN's."""
        return self.map(lambda _: self._score(maps, proposals), [0])[0]

    def _necks(self, maps: ImageMaps) -> list[Tensor]:
        """One for each scale."""
        layers = (maps.layers[name] for name in self.settings.features.stored_maps)
        scales = zip(*layers, strict=True)
        return [
            self.network.neck([self.upload(torch.from_numpy(m)) for m in each]) for each in scales
        ]

    def _propose(self, maps: ImageMaps, necks: list[Tensor], candidates: int) -> Boxes:
        assert self.network.rpn
        rpn, scales = self.settings.rpn, []
        for neck, input_hw in zip(necks, maps.input_hws, strict=True):
            anchors = anchors_over(neck.shape[:2], input_hw, rpn)
            in_photo = anchors / box_scale(maps.image_hw, input_hw)
            scales.append((in_photo, *map(_as_array, self.network.rpn(neck))))
        anchors, logits, deltas = map(np.concatenate, zip(*scales, strict=True))
        return best_proposals(anchors, logits, deltas, maps.image_hw, rpn, candidates)

    def _score(self, maps: ImageMaps, proposals: Boxes | None) -> Scored:
        settings, necks = self.settings, self._necks(maps)
        if proposals is None:
            proposals = self._propose(maps, necks, settings.rpn.candidates)
            proposals = proposals[settings.propose.first]
        rules = settings.detect
        scores, deltas = self._regions(maps, necks, proposals)
        starts, firsts = proposals, scores
        if rules.rescore:
            hopeful = np.flatnonzero(np.exp(scores.max(1)) > rules.min_probability)
            likeliest = deltas[hopeful, scores[hopeful].argmax(1)]
            proposals, firsts = proposals[hopeful], firsts[hopeful]
            starts = moved(proposals, likeliest, maps.image_hw)
            again, deltas = self._regions(maps, necks, starts)
            scores = (firsts + again) / 2
        index, classes = np.nonzero(np.exp(scores) > rules.min_probability)
        boxes = moved(starts[index], deltas[index, classes], maps.image_hw)
        before = proposals[index], firsts[index, classes]
        return Scored(boxes, scores[index, classes], classes, *before).ranked(rules)

    def _regions(self, maps: ImageMaps, necks: list[Tensor], boxes: Boxes) -> tuple[Array, Array]:
        """(N, K) log probabilities and (N, K, 4) deltas, each box from the scale that suits it."""
        scores = np.empty((len(boxes), len(self._means)), np.float32)
        deltas = np.empty((*scores.shape, 4), np.float32)
        choice, size = maps.best_scales(boxes), CPU_BATCH if self.on_cpu else GPU_BATCH
        for scale, (neck, input_hw) in enumerate(zip(necks, maps.input_hws, strict=True)):
            index = np.flatnonzero(choice == scale)
            for start in range(0, len(index), size):
                batch = index[start : start + size]
                resized = as_boxes(boxes[batch] * box_scale(maps.image_hw, input_hw))
                logits, normalised = self.network.head(neck, resized, input_hw)
                scores[batch] = _as_array(logits.float().log_softmax(1)[:, 1:])
                deltas[batch] = _as_array(normalised) * self._deviations + self._means
        return scores, deltas


def _as_array(values: Tensor) -> Array:
    return values.float().cpu().numpy()
