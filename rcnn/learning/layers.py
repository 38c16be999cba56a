"""Making, freezing and regularising layers, with no use of torch's global generator in threads."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

import torch
from numpy.random import Generator
from torch import Tensor, nn

from rcnn.networks.backbones import Backbone

Layer = TypeVar("Layer", nn.Linear, nn.Conv2d)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """For making new layers, on the CPU so that they start the same on any device."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def gaussian(layer: Layer, std: float) -> Layer:
    """The papers' start for an output layer."""
    assert layer.bias is not None
    nn.init.normal_(layer.weight, std=std)
    nn.init.zeros_(layer.bias)
    return layer


def freeze_below(backbone: Backbone, last_stages: int) -> None:
    """Leave trainable only that many stages, and whatever follows the maps."""
    stages = backbone.stages()
    for stage in stages[: max(len(stages) - last_stages, 0)]:
        for parameter in stage:
            parameter.requires_grad_(False)


def freeze_for_maps(backbone: Backbone, names: Sequence[str], last_stages: int) -> None:
    """Leave trainable only that many of the stages that lead to those maps."""
    parameters = list(backbone.requires_grad_().parameters())
    total = torch.stack([each.sum() for each in backbone.maps(torch.zeros(1, 3, 64, 64), names)])
    gradients = torch.autograd.grad(total.sum(), parameters, allow_unused=True)
    used = {p for p, gradient in zip(parameters, gradients, strict=True) if gradient is not None}
    stages = [stage for stage in (used.intersection(each) for each in backbone.stages()) if stage]
    backbone.requires_grad_(False)
    for stage in stages[::-1][:last_stages]:
        for parameter in stage:
            parameter.requires_grad_()


class SeededDropout:
    """With a generator of its own, so that threads cannot disturb each other's masks."""

    def __init__(
        self,
        share: float,
        random: Generator,
        device: torch.device,
        within: tuple[slice, int] | None = None,
    ) -> None:
        """Given some rows `within` a longer batch, it drops what it would of them there."""
        self._kept, self._within = 1 - share, within
        self._generator = torch.Generator(device).manual_seed(int(random.integers(2**63)))

    def __call__(self, values: Tensor) -> Tensor:
        if self._kept == 1:
            return values
        rows, count = self._within or (slice(None), len(values))
        shape = count, *values.shape[1:]
        draws = torch.rand(shape, generator=self._generator, device=values.device)[rows]
        return values * ((draws < self._kept).to(values.dtype) / self._kept)
