"""Domain-specific fine-tuning: the network learns to classify regions (R-CNN, section 2.3)."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional

from rcnn.arrays import Array, Boxes
from rcnn.errors import RcnnError
from rcnn.modeling.backbones import Dropout, adapt, with_fully_connected
from rcnn.modeling.features.pooled import PooledRegions
from rcnn.modeling.layers import SeededDropout, freeze, init_gaussian, seeded
from rcnn.modeling.weights import Pretrained
from rcnn.ops import warp
from rcnn.ops.images import Normaliser, fit
from rcnn.settings import Settings
from rcnn.training.gradients import Part, Rank
from rcnn.training.sampling import BACKGROUND, Example, image_at, label_rois, repeated

REGIONS_PER_IMAGE = 32  # An epoch counts this many regions for each image.
SPARE_IMAGES = 64  # These are held in addition to the pool, for the steps that are loaded ahead.


class Batch(NamedTuple):
    """One rank's share of a step: (N, C, H, W) inputs and their (N,) labels."""

    regions: Tensor
    labels: Tensor
    random: Generator
    within: tuple[slice, int]  # these regions' rows in the whole batch, and the batch size


class FinetuningTask:
    """The training task of classifying regions into the K classes and the background.

    Each step samples its foreground and its background regions uniformly, with replacement, from a
    pool of images. Subclasses define how a region becomes an input, and which layers train.
    """

    parts_per_step = 1  # Batch norm must see the whole batch at once.

    def __init__(
        self, pretrained: Pretrained, examples: Sequence[Example], classes: int, settings: Settings
    ) -> None:
        self.examples, self.settings, finetune = repeated(examples), settings, settings.finetune
        self.backbone, self.normalise = (
            adapt(pretrained.model).eval(),
            Normaliser(pretrained.mean, pretrained.std),
        )
        self.backbone.to_channels_last()
        with torch.no_grad(), seeded(finetune.seed):
            self.softmax = init_gaussian(nn.Linear(self.width(), classes + 1), 0.01)
        self.network: nn.Module = nn.ModuleList([self.backbone, self.softmax])
        self.unfreeze()
        self.steps = finetune.steps(len(examples), finetune.regions / REGIONS_PER_IMAGE)
        labelled = (self._labelled(number)[1] for number in range(len(self.examples)))
        self._counts = np.array([[len(kind) for kind in _by_kind(each)] for each in labelled])
        self._held = lru_cache(finetune.pool + SPARE_IMAGES)(self._open)

    def width(self) -> int:
        """Return the number of values that `embed` gives for a region."""
        raise NotImplementedError

    def unfreeze(self) -> None:
        """Choose which of the backbone's parameters train."""
        raise NotImplementedError

    def keep(self, read: Any) -> Any:
        """Turn the result of `Example.read` into what the pool holds in memory for an image."""
        return read

    def inputs(self, kept: Any, boxes: Boxes) -> Tensor:
        """Return (N, C, H, W) inputs for boxes in the image's pixels, from what `keep` returned."""
        raise NotImplementedError

    def embed(self, inputs: Tensor, dropout: Dropout) -> Tensor:
        """Return the (N, D) features that the softmax reads."""
        raise NotImplementedError

    def pretrained(self) -> Iterable[nn.Parameter]:
        return self.backbone.parameters()

    def new_layers(self) -> dict[str, Tensor]:
        state = self.softmax.state_dict()
        return {"softmax.weights": state["weight"].T, "softmax.bias": state["bias"]}

    def draw(self, step: int, random: Generator) -> Array:
        """Sample a step's regions, and return an (N, 3) array of integers.

        A row holds the image's number, the region's kind (0 for foreground, 1 for background), and
        its index among that image's regions of that kind.
        """
        finetune, everything = self.settings.finetune, np.arange(len(self.examples))
        pool = everything
        if 0 < finetune.pool < len(everything):
            first = step * finetune.regions // REGIONS_PER_IMAGE
            places = range(first, first + finetune.pool)
            pool = np.unique([image_at(n, len(everything), finetune.seed) for n in places])
        foreground = max(1, round(finetune.regions * finetune.foreground))
        drawn = []
        for kind, quota in enumerate((foreground, finetune.regions - foreground)):
            images = pool if self._counts[pool, kind].any() else everything
            if (counts := self._counts[images, kind]).any():
                chosen = random.choice(images, quota, p=counts / counts.sum())
                index = random.integers(self._counts[chosen, kind])
                drawn.append(np.stack([chosen, np.full(quota, kind), index], axis=1))
        return np.vstack(drawn)

    def load(self, step: int) -> list[Part]:
        random = np.random.default_rng([self.settings.finetune.seed, step, 1])
        drawn, rank = self.draw(step, random), Rank.current()
        if (count := len(drawn)) < rank.world_size:
            remedy = "Start fewer ranks, or raise finetune.regions."
            raise RcnnError(f"A batch of {count} regions is too small for the ranks. {remedy}")
        rows = rank.share_of(count)
        drawn = drawn[np.argsort(drawn[:, 0], kind="stable")][rows]
        names, pieces, labels = [], [], []
        for number in np.unique(drawn[:, 0]).tolist():
            kept, boxes, all_labels = self._held(number)
            kinds = _by_kind(all_labels)
            index = [kinds[kind][place] for _, kind, place in drawn[drawn[:, 0] == number]]
            names.append(self.examples[number].name)
            pieces.append(self.inputs(kept, boxes[index]))
            labels.append(all_labels[index])
        inputs = torch.cat(pieces)
        if self.settings.finetune.flip:
            mirrored = torch.from_numpy(random.random(count)[rows] < 0.5)
            inputs[mirrored] = inputs[mirrored].flip(3)
        batch = Batch(inputs, torch.from_numpy(np.concatenate(labels)), random, (rows, count))
        return [Part(names, batch, len(inputs) / count)]

    def losses(self, inputs: Batch, device: torch.device) -> dict[str, Tensor]:
        regions, labels, random, within = inputs
        dropout = SeededDropout(self.settings.finetune.dropout, random, device, within)
        logits = self.softmax(self.embed(regions.to(device), dropout))
        return {"class": functional.cross_entropy(logits.float(), labels.to(device))}

    def _labelled(self, number: int) -> tuple[Boxes, Array]:
        example = self.examples[number]
        assert example.proposals
        objects = example.objects()
        boxes = np.vstack([objects.boxes, example.proposals()])
        return boxes, label_rois(boxes, objects, self.settings.finetune)[0]

    def _open(self, number: int) -> tuple[Any, Boxes, Array]:
        return self.keep(self.examples[number].read()), *self._labelled(number)


def _by_kind(labels: Array) -> tuple[Array, Array]:
    """Return the indices of the foreground regions and those of the background regions."""
    return np.flatnonzero(labels > BACKGROUND), np.flatnonzero(labels == BACKGROUND)


class OnWarps(FinetuningTask):
    """R-CNN's fine-tuning, in which warped regions go through the whole network."""

    def width(self) -> int:
        return self.backbone(torch.zeros(1, 3, *[self.settings.features.size] * 2)).fc7.shape[1]

    def unfreeze(self) -> None:
        freeze(self.backbone, self.settings.finetune.unfreeze)
        # Small, stretched crops have other statistics than ImageNet's photos.
        for module in self.backbone.modules():
            if isinstance(module, nn.BatchNorm2d) and module.weight.requires_grad:
                module.train()

    def keep(self, read: Any) -> Any:
        return fit(read, self.settings.features.max_pixels)

    def inputs(self, kept: Any, boxes: Boxes) -> Tensor:
        (image, scale), crop = kept, self.settings.features
        warps = warp.plan(boxes * scale, image.shape, crop.size, crop.padding, crop.warp)
        (left, top), (right, bottom) = warps.source[:, :2].min(0), warps.source[:, 2:].max(0)
        within = warps._replace(source=warps.source - [left, top, left, top])
        crops = warp.warp_with_opencv(self.normalise(image[top:bottom, left:right]), within)
        return torch.from_numpy(crops).permute(0, 3, 1, 2)

    def embed(self, inputs: Tensor, dropout: Dropout) -> Tensor:
        return self.backbone.embed(inputs, dropout)


class OnMaps(FinetuningTask):
    """SPPnet's fine-tuning, in which the maps are fixed and only the fc layers learn."""

    def width(self) -> int:
        return len(with_fully_connected(self.backbone).fc7.weight)

    def unfreeze(self) -> None:
        freeze(self.backbone, 0)

    def inputs(self, kept: Any, boxes: Boxes) -> Tensor:
        grid = self.backbone.fixed_grid or 0
        regions = PooledRegions(kept, boxes, self.settings.pooling, None)
        pooled = regions.fc_inputs(np.arange(len(boxes)), grid)
        return torch.from_numpy(pooled).transpose(1, 2).unflatten(2, (grid, grid))

    def embed(self, inputs: Tensor, dropout: Dropout) -> Tensor:
        return with_fully_connected(self.backbone).fully_connected(inputs.flatten(1), dropout)[1]
