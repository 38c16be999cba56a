"""What a step of Fast R-CNN, of an RPN, or of both together learns from an image."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from rcnn.arrays import Array, Boxes
from rcnn.data.labels import Objects
from rcnn.modeling.backbones import adapt
from rcnn.modeling.build_fast_rcnn import for_backbone
from rcnn.modeling.fast_rcnn import FastRCNN
from rcnn.modeling.features.maps import input_sizes
from rcnn.modeling.features.pooled import ImageMaps
from rcnn.modeling.layers import SeededDropout, freeze
from rcnn.modeling.rpn import best_proposals
from rcnn.modeling.weights import Pretrained
from rcnn.ops.boxes import encode, mirror, scaled
from rcnn.ops.images import Normaliser, resize
from rcnn.settings import Settings
from rcnn.settings.fields import maps_behind
from rcnn.training.anchor_labels import anchors_over, label_anchors
from rcnn.training.box_targets import measure_targets
from rcnn.training.gradients import Part, Rank
from rcnn.training.losses import head_losses, rpn_losses
from rcnn.training.sampling import (
    BACKGROUND,
    IGNORED,
    Example,
    image_at,
    label_rois,
    repeated,
    sample,
)


class Phase(NamedTuple):
    """Which parts learn. Faster R-CNN's alternating schedule has four phases (its section 3.2)."""

    rpn: bool
    head: bool = True
    start: FastRCNN | None = None  # Training goes on from this, with its backbone and neck frozen.


class Inputs(NamedTuple):
    """An image at one scale. Its boxes are in the photo's own pixels."""

    arrays: list[Array]  # These are its normalised pixels or its cached maps, each (H, W, C).
    image_hw: tuple[int, ...]
    input_hw: tuple[int, int]
    objects: Objects
    proposals: Boxes | None
    random: Generator

    def resized(self, boxes: Boxes) -> Boxes:
        """Take boxes from the photo's pixels to those of the network's input."""
        return scaled(boxes, self.image_hw, self.input_hw)

    def mirrored(self) -> "Inputs":
        """Return its left-right reflection. Cached maps are mirrored in place of the pixels."""
        width = self.image_hw[1]
        boxes, crowds = (mirror(each, width) for each in (self.objects.boxes, self.objects.crowds))
        return self._replace(
            arrays=[array[:, ::-1].copy() for array in self.arrays],
            objects=self.objects._replace(boxes=boxes, crowds=crowds),
            proposals=None if self.proposals is None else mirror(self.proposals, width),
        )


class FastRCNNTask:
    """The `Task` of one phase. Each image of a step is a part with a gradient of its own."""

    def __init__(
        self,
        pretrained: Pretrained,
        examples: Sequence[Example],
        classes: int,
        settings: Settings,
        phase: Phase,
        has_rpn: bool,
    ) -> None:
        self.examples, self.settings, self.phase = repeated(examples), settings, phase
        train = settings.train
        backbone, self.normalise = (
            adapt(pretrained.model).eval(),
            Normaliser(pretrained.mean, pretrained.std),
        )
        self.layers = layers = phase.start or for_backbone(backbone, classes, settings, has_rpn)
        self._maps = maps_behind(settings.features.layer)
        self.network: nn.Module = nn.ModuleList([layers])
        self.backbone = backbone if train.unfreeze else None
        if self.backbone:
            self._stride = backbone.stride()
            freeze(backbone, 0 if phase.start else train.unfreeze, self._maps)
            backbone.to_channels_last()
            self.network.append(backbone)
        layers.neck.requires_grad_(not phase.start)
        if not phase.rpn and not phase.start and settings.head.targets == "measured":
            images = ((e.objects(), e.proposals()) for e in examples if e.proposals)
            layers.head.normalise_by(*measure_targets(images, classes, train))

        # Alone, the RPN takes one image a step and sees as many, as in the paper.
        self.parts_per_step = train.images if phase.head else 1
        self.steps = train.steps(len(examples), train.images) * train.images // self.parts_per_step

    def pretrained(self) -> Iterable[nn.Parameter]:
        if self.backbone:
            yield from self.backbone.parameters()
        if self.settings.features.layer == "fc7":
            yield from self.layers.head.hidden.parameters()

    def new_layers(self) -> dict[str, Tensor]:
        return self.layers.state_dict()

    def load(self, step: int) -> list[Part]:
        count = self.parts_per_step
        places = range(step * count, (step + 1) * count)
        own = places[Rank.current().share_of(count)]
        # A rank that gets no image must still join in, so it repeats one for no weight.
        return [self._part(place, 1 / count) for place in own] or [self._part(places[0], 0)]

    def _part(self, place: int, weight: float) -> Part:
        settings, train = self.settings, self.settings.train
        example = self.examples[image_at(place, len(self.examples), train.seed)]
        random, read = np.random.default_rng([train.seed, place, 1]), example.read()
        scale = random.integers(len(settings.maps.short_sides) or 1)
        if isinstance(read, ImageMaps):
            image_hw, input_hw = read.image_hw, read.input_hws[scale]
            arrays = [read.layers[name][scale] for name in self._maps]
        else:
            image_hw = read.shape[:2]
            input_hw = input_sizes(image_hw, settings.maps, self._stride)[scale]
            arrays = [self.normalise(resize(read, input_hw))]
        proposals = example.proposals() if example.proposals else None
        inputs = Inputs(arrays, image_hw, input_hw, example.objects(), proposals, random)
        is_mirrored = train.flip and random.random() < 0.5
        return Part([example.name], inputs.mirrored() if is_mirrored else inputs, weight)

    def losses(self, inputs: Inputs, device: torch.device) -> dict[str, Tensor]:
        maps = [torch.from_numpy(array).to(device).float() for array in inputs.arrays]
        if self.backbone:
            planes = self.backbone.maps(maps[0].permute(2, 0, 1)[None], self._maps)
            maps = [each[0].permute(1, 2, 0) for each in planes]
        feature_map, proposals = self.layers.neck(maps), inputs.proposals
        losses: dict[str, Tensor] = {}
        if self.phase.rpn:
            assert self.layers.rpn
            rpn = self.settings.rpn
            anchors = anchors_over(feature_map.shape[:2], inputs.input_hw, rpn)
            outputs = self.layers.rpn(feature_map)
            losses |= self._rpn_losses(anchors, outputs, inputs)
            if self.phase.head:  # The head takes the proposals as constants.
                in_photo = torch.from_numpy(scaled(anchors, inputs.input_hw, inputs.image_hw))
                logits, deltas = (values.detach().cpu() for values in outputs)
                guesses = in_photo, logits, deltas
                best = best_proposals(*guesses, inputs.image_hw, rpn, rpn.train_candidates)
                proposals = best[: rpn.train_top or None].numpy()
        if proposals is not None:
            losses |= self._head_losses(feature_map, proposals, inputs)
        return losses

    def _rpn_losses(
        self, anchors: Boxes, outputs: tuple[Tensor, Tensor], inputs: Inputs
    ) -> dict[str, Tensor]:
        rpn, gt_boxes = self.settings.rpn, inputs.resized(inputs.objects.boxes)
        labels, nearest = label_anchors(anchors, gt_boxes, inputs.input_hw, rpn)
        in_photo = scaled(anchors, inputs.input_hw, inputs.image_hw)
        labels[(labels == BACKGROUND) & inputs.objects.may_be_unlabelled(in_photo)] = IGNORED
        index = sample(labels, rpn.anchors, 0.5, inputs.random)
        positive = index[labels[index] > BACKGROUND]
        targets = encode(anchors[positive], gt_boxes[nearest[positive]])
        logits, deltas = outputs
        rows, wanted = (torch.as_tensor(each, device=logits.device) for each in (index, targets))
        return rpn_losses(logits[rows], deltas[rows], wanted)

    def _head_losses(
        self, feature_map: Tensor, proposals: Boxes, inputs: Inputs
    ) -> dict[str, Tensor]:
        train, head, device = self.settings.train, self.layers.head, feature_map.device
        objects, random = inputs.objects, inputs.random
        boxes = np.vstack([objects.boxes, proposals])
        labels, nearest = label_rois(boxes, objects, train)
        index = sample(labels, train.regions, train.foreground, random)
        positive = index[labels[index] > BACKGROUND]
        chosen = torch.as_tensor(labels[index], device=device)
        classes = chosen[: len(positive)] - 1
        raw = encode(boxes[positive], objects.boxes[nearest[positive]])
        targets = torch.as_tensor(raw, device=device) - head.means[classes]
        targets /= head.deviations[classes]
        dropout = SeededDropout(train.dropout, random, device)
        regions = torch.as_tensor(inputs.resized(boxes[index]), device=device)
        logits, deltas = head(feature_map, regions, inputs.input_hw, dropout)
        losses = head_losses(logits, deltas, chosen, targets)
        return losses | {"box": train.box_weight * losses["box"]}
