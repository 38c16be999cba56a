"""The `Task` of the two-stream network: what each step reads, and its losses."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from rcnn.modeling.layers import SeededDropout, seeded
from rcnn.modeling.two_stream.last_stage import LastStage
from rcnn.modeling.two_stream.network import TwoStreamRCNN, clipped
from rcnn.modeling.two_stream.windows import Windows
from rcnn.settings import Settings
from rcnn.training.gradients import Part, Rank
from rcnn.training.sampling import Example, image_at, repeated
from rcnn.training.two_stream import losses, statistics
from rcnn.training.two_stream.lessons import draw_lesson
from rcnn.training.two_stream.targets import Targets, batch_targets, jittered_count

IN_A_PART = 2  # Windows go through the network in such batches, which a CPU runs side by side.
# `train.min_steps=auto` grows with the square root of the number of objects, within these limits.
STEPS_PER_ROOT, AUTO_STEPS = 35, (300, 1000)
RANK_NOISE = 0.7  # Gumbel noise of this scale lets the box head meet the lesser proposals too.


class Inputs(NamedTuple):
    windows: Windows
    targets: Targets
    random: Generator


class TwoStreamTask:
    """A step takes one window from each of `train.images` images."""

    def __init__(
        self,
        examples: Sequence[Example],
        classes: int,
        settings: Settings,
        has_rpn: bool,
        last_stage: LastStage | None = None,
    ) -> None:
        self._train = train = settings.train
        objects, self._examples = [example.objects() for example in examples], repeated(examples)
        self._class_weights = statistics.class_weights(objects, classes)
        wanted = STEPS_PER_ROOT * math.sqrt(sum(len(each.boxes) for each in objects))
        self.steps = train.steps(len(examples), train.images, int(np.clip(wanted, *AUTO_STEPS)))
        self.parts_per_step = math.ceil(train.images / IN_A_PART)

        # The cells use no labels, and so are the same whether or not some images are held out.
        cells = statistics.sampled_cells(examples)
        appearances, images = statistics.prototypes(examples, objects)
        channels = [each.shape[1] for each in (appearances, *cells)]
        with seeded(train.seed):
            self._layers = TwoStreamRCNN(
                channels, classes, settings.head.width, settings, has_rpn, last_stage
            )
        self._layers.gate.fit(appearances, images)
        self._layers.neck.fit(cells)
        self.network: nn.Module = self._layers

    def pretrained(self) -> Iterable[nn.Parameter]:
        return own.parameters() if (own := self._layers.neck.last_stage) else ()

    def new_layers(self) -> dict[str, Tensor]:
        return self._layers.state_dict()

    def load(self, step: int) -> list[Part]:
        places = range(step * self._train.images, (step + 1) * self._train.images)
        batches = [places[n : n + IN_A_PART] for n in range(0, len(places), IN_A_PART)]
        own = batches[Rank.current().share_of(len(batches))]
        # A rank that gets no window must still join in, so it repeats some for no weight.
        return [self._part(each, len(each) / len(places)) for each in own] or [
            self._part(batches[0], 0)
        ]

    def _part(self, places: range, weight: float) -> Part:
        train, weights = self._train, self._class_weights
        examples = [self._examples[image_at(n, len(self._examples), train.seed)] for n in places]
        random, lessons = np.random.default_rng([train.seed, places[0], 1]), []
        for example in examples:
            proposals = example.proposals() if example.proposals else None
            lessons.append(
                draw_lesson(example.read(), example.objects(), proposals, weights, random)
            )
        windows = Windows.of([lesson.window for lesson in lessons])
        inputs = Inputs(windows, batch_targets(lessons, weights, train, random), random)
        return Part([example.name for example in examples], inputs, weight)

    def losses(self, inputs: Inputs, device: torch.device) -> dict[str, Tensor]:
        layers, train, targets = self._layers, self._train, inputs.targets.to(device)
        dropout = SeededDropout(train.dropout, inputs.random, device)
        # Whole channels drop out of each window, or the network would learn its images by heart.
        pyramids = layers.neck(
            inputs.windows.to(device), lambda maps: maps * dropout(torch.ones_like(maps[:, :1, :1]))
        )
        regions, found = targets.regions, dict[str, Tensor]()
        if layers.rpn:  # The box head takes its sample of the guesses as constants.
            found |= losses.rpn_losses(guesses := layers.rpn(pyramids.maps), targets)
            count = min(train.regions - jittered_count(train), len(guesses.squares))
            noise = inputs.random.gumbel(0, RANK_NOISE, guesses.ranks.shape)
            ranks = guesses.ranks + guesses.ranks.new_tensor(noise)
            proposals = guesses.boxes(ranks.topk(count).indices).detach()
            regions = torch.cat([regions, proposals], 1)
        regions = clipped(regions, pyramids.sizes)
        scores, moved = layers.head(pyramids, regions, targets.is_mirrored[:, 0], dropout)
        found |= losses.box_head_losses(regions, scores, moved, targets, train)
        return found | losses.edge_losses(layers.edges(pyramids, targets.edge_boxes), targets)
