"""Initialising, freezing and regularising layers. No thread uses torch's global generator."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
from numpy.random import Generator
from torch import Tensor, nn

from rcnn.modeling.backbones import Backbone


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the initialisation of new layers, and restore torch's generator afterwards.

    Layers are made on the CPU, so that they start the same whichever device trains them.
    """
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def init_gaussian[Layer: (nn.Linear, nn.Conv1d, nn.Conv2d)](layer: Layer, std: float) -> Layer:
    """Initialise an output layer as the papers do, with Gaussian weights and zero biases."""
    assert layer.bias is not None
    nn.init.normal_(layer.weight, std=std)
    nn.init.zeros_(layer.bias)
    return layer


def freeze(backbone: Backbone, last_stages: int, maps: Sequence[str] = ()) -> None:
    """Freeze all of the backbone's stages but the last few. Fully connected layers still train.

    If `maps` names the only maps that are read, every parameter that does not lead to them is
    frozen too, and its stage does not count towards `last_stages`.
    """
    used = set(parameters := list(backbone.requires_grad_().parameters()))
    if maps:
        outputs = [each.sum() for each in backbone.maps(torch.zeros(1, 3, 64, 64), maps)]
        gradients = torch.autograd.grad(outputs, parameters, allow_unused=True)
        used = {p for p, each in zip(parameters, gradients, strict=True) if each is not None}
    stages = [stage for stage in map(used.intersection, backbone.stages()) if stage]
    trainable = used.difference(*stages[::-1][last_stages:])
    for parameter in parameters:
        parameter.requires_grad_(parameter in trainable)


class SeededDropout:
    """Dropout with its own generator, so that threads cannot disturb each other's masks."""

    def __init__(
        self,
        share: float,
        random: Generator,
        device: torch.device,
        within: tuple[slice, int] | None = None,
    ) -> None:
        """Drop each value with probability `share`.

        If the input is only part of a batch, `within` gives its rows and the batch size. Those rows
        then get the mask that they would get in the whole batch.
        """
        self._kept, self._within = 1 - share, within
        self._generator = torch.Generator(device).manual_seed(int(random.integers(2**63)))

    def __call__(self, values: Tensor) -> Tensor:
        if self._kept == 1:
            return values
        rows, count = self._within or (slice(None), len(values))
        shape = count, *values.shape[1:]
        draws = torch.rand(shape, generator=self._generator, device=values.device)[rows]
        return values * ((draws < self._kept).to(values.dtype) / self._kept)


def on_maps(layer: Callable[[Tensor], Tensor], maps: Tensor) -> Tensor:
    """Apply a 2D layer to (B, H, W, C) maps, as a channels-last batch. Nothing is copied."""
    return layer(maps.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


def on_map(layer: Callable[[Tensor], Tensor], feature_map: Tensor) -> Tensor:
    """Apply a 2D layer to one (H, W, C) map."""
    return on_maps(layer, feature_map[None])[0]


def normalised_cells(maps: Tensor) -> Tensor:
    """Give each cell of (..., C) maps a mean of 0 and a deviation of 1."""
    return nn.functional.layer_norm(maps, maps.shape[-1:])
