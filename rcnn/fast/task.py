"""What a step of Fast R-CNN, of an RPN, or of both together learns from an image."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from rcnn.arrays import Array, Boxes
from rcnn.boxes import encode, mirror
from rcnn.fast.anchors import anchors_over, best_proposals, label_anchors
from rcnn.fast.building import for_backbone
from rcnn.fast.network import FastRcnn
from rcnn.fast.targets import measure_targets
from rcnn.features.maps import input_sizes
from rcnn.features.pooled import ImageMaps
from rcnn.images import box_scale, resize
from rcnn.learning.gradients import Part, Rank
from rcnn.learning.layers import SeededDropout, freeze_for_maps
from rcnn.learning.losses import head_losses, rpn_losses
from rcnn.learning.sampling import (
    BACKGROUND,
    IGNORED,
    Example,
    Objects,
    image_at,
    label_regions,
    sample,
)
from rcnn.networks.backbones import adapt
from rcnn.networks.inference import Normaliser
from rcnn.networks.weights import Pretrained
from rcnn.settings import Settings


class Phase(NamedTuple):
    """What learns. With `start`, training goes on from those layers and the trunk is frozen."""

    rpn: bool
    head: bool = True
    start: FastRcnn | None = None


class Inputs(NamedTuple):
    """An image at one scale. Its boxes are in the photo's own pixels."""

    arrays: list[Array]  # the normalised pixels, or the cached maps; each is (H, W, C)
    image_hw: tuple[int, ...]
    input_hw: tuple[int, int]
    objects: Objects
    proposals: Boxes | None
    random: Generator

    @property
    def scale(self) -> Array:
        return box_scale(self.image_hw, self.input_hw)

    def mirrored(self) -> "Inputs":
        width = self.image_hw[1]
        return self._replace(
            arrays=[array[:, ::-1].copy() for array in self.arrays],
            objects=self.objects._replace(boxes=mirror(self.objects.boxes, width)),
            proposals=None if self.proposals is None else mirror(self.proposals, width),
        )


class DetectorTask:
    def __init__(
        self,
        pretrained: Pretrained,
        examples: Sequence[Example],
        classes: int,
        settings: Settings,
        phase: Phase,
    ) -> None:
        self.examples, self.settings, self.phase, train = examples, settings, phase, settings.train
        backbone, self.normalise = adapt(pretrained.model).eval(), Normaliser(pretrained)
        self.layers = layers = phase.start or for_backbone(backbone, classes, settings)
        self.network: nn.Module = nn.ModuleList([layers])
        self.backbone = backbone if train.unfreeze else None
        if self.backbone:
            self._stride = backbone.stride()
            freeze_for_maps(
                backbone, settings.features.stored_maps, 0 if phase.start else train.unfreeze
            )
            backbone.to_channels_last()
            self.network.append(backbone)
        layers.neck.requires_grad_(not phase.start)
        if settings.head.targets == "measured" and not phase.rpn and not phase.start:
            images = ((e.objects(), e.proposals()) for e in examples if e.proposals)
            layers.head.normalise_by(*measure_targets(images, classes, train))

        # Alone, the RPN takes one image a step and sees as many, as in the paper.
        self.parts_per_step = train.images if phase.head else 1
        self.steps = train.steps(len(examples), train.images) * train.images // self.parts_per_step

    def pretrained(self) -> Iterable[nn.Parameter]:
        if self.backbone:
            yield from self.backbone.parameters()
        if self.settings.features.reads_fc:
            yield from self.layers.head.hidden.parameters()

    def new_layers(self) -> dict[str, Tensor]:
        return self.layers.state_dict()

    def load(self, step: int) -> list[Part]:
        count = self.parts_per_step
        places = range(step * count, (step + 1) * count)
        own = places[Rank.own().share_of(count)]
        # A rank that gets no image must still join in, so it repeats one for no weight.
        return [self._part(place, 1 / count) for place in own] or [self._part(places[0], 0)]

    def _part(self, place: int, weight: float) -> Part:
        settings, train = self.settings, self.settings.train
        example = self.examples[image_at(place, len(self.examples), train.seed)]
        random, read = np.random.default_rng([train.seed, place, 1]), example.read()
        scale = random.integers(len(settings.maps.short_sides) or 1)
        if isinstance(read, ImageMaps):
            image_hw, input_hw = read.image_hw, read.input_hws[scale]
            arrays = [read.layers[name][scale] for name in settings.features.stored_maps]
        else:
            image_hw, input_hw = (
                read.shape[:2],
                input_sizes(read.shape, settings.maps, self._stride)[scale],
            )
            arrays = [self.normalise(resize(read, input_hw))]
        proposals = example.proposals() if example.proposals else None
        inputs = Inputs(arrays, image_hw, input_hw, example.objects(), proposals, random)
        is_mirrored = train.flip and random.random() < 0.5
        return Part([example.name], inputs.mirrored() if is_mirrored else inputs, weight)

    def losses(self, inputs: Inputs, device: torch.device) -> dict[str, Tensor]:
        maps = [torch.from_numpy(array).to(device).float() for array in inputs.arrays]
        if self.backbone:
            planes = self.backbone.maps(
                maps[0].permute(2, 0, 1)[None], self.settings.features.stored_maps
            )
            maps = [each[0].permute(1, 2, 0) for each in planes]
        feature_map, proposals = self.layers.neck(maps), inputs.proposals
        losses: dict[str, Tensor] = {}
        if self.phase.rpn:
            assert self.layers.rpn
            rpn = self.settings.rpn
            anchors = anchors_over(feature_map.shape[:2], inputs.input_hw, rpn)
            outputs = self.layers.rpn(feature_map)
            losses |= self._rpn_losses(anchors, outputs, inputs)
            if self.phase.head:  # which takes the proposals as constants
                logits, deltas = (values.detach().float().cpu().numpy() for values in outputs)
                guesses = anchors / inputs.scale, logits, deltas
                proposals = best_proposals(*guesses, inputs.image_hw, rpn, rpn.train_candidates)
                proposals = proposals[: rpn.train_top or None]
        if proposals is not None:
            losses |= self._head_losses(feature_map, proposals, inputs)
        return losses

    def _rpn_losses(
        self, anchors: Boxes, outputs: tuple[Tensor, Tensor], inputs: Inputs
    ) -> dict[str, Tensor]:
        rpn, gt_boxes = self.settings.rpn, inputs.objects.boxes * inputs.scale
        labels, nearest = label_anchors(anchors, gt_boxes, inputs.input_hw, rpn)
        if inputs.objects.partial:
            labels[labels == BACKGROUND] = IGNORED
        index = sample(labels, rpn.anchors, 0.5, inputs.random)
        positive = index[labels[index] > BACKGROUND]
        targets = encode(anchors[positive], gt_boxes[nearest[positive]])
        logits, deltas = outputs
        rows = torch.as_tensor(index, device=logits.device)
        return rpn_losses(
            logits[rows], deltas[rows], torch.as_tensor(targets, device=logits.device)
        )

    def _head_losses(
        self, feature_map: Tensor, proposals: Boxes, inputs: Inputs
    ) -> dict[str, Tensor]:
        train, head, device = self.settings.train, self.layers.head, feature_map.device
        objects, random = inputs.objects, inputs.random
        boxes = np.vstack([objects.boxes, proposals])
        labels, nearest = label_regions(boxes, objects, train)
        index = sample(labels, train.regions, train.foreground, random)
        positive = index[labels[index] > BACKGROUND]
        chosen = torch.as_tensor(labels[index], device=device)
        classes = chosen[: len(positive)] - 1
        targets = torch.as_tensor(
            encode(boxes[positive], objects.boxes[nearest[positive]]), device=device
        )
        targets = (targets - head.means[classes]) / head.deviations[classes]
        dropout = SeededDropout(train.dropout, random, device)
        logits, deltas = head(feature_map, boxes[index] * inputs.scale, inputs.input_hw, dropout)
        losses = head_losses(logits, deltas, chosen, targets)
        return losses | {"box": train.box_weight * losses["box"]}
