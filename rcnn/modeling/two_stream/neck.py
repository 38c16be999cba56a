"""The neck, which merges the two streams into the pyramids that the RPN and the heads share."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from rcnn.modeling.backbones import Dropout, no_dropout
from rcnn.modeling.layers import on_maps
from rcnn.modeling.neck import residual_block
from rcnn.modeling.two_stream.last_stage import LastStage
from rcnn.modeling.two_stream.maps import CELL, STRIDES
from rcnn.modeling.two_stream.windows import Windows
from rcnn.ops.level_pooling import Levels, halvings

LEVELS = 4


class Pyramids(NamedTuple):
    """What the neck gives. The frozen levels are pooled with no gradient to pass back."""

    maps: Sequence[Tensor]  # The RPN reads these (B, H, W, C) levels, from a stride of 8.
    merged: Levels  # the same levels, to pool from
    semantic: Levels  # wider ones, from a stride of 16
    frozen_semantic: Levels
    frozen_finest: Levels
    sizes: Tensor  # as in `Windows`


class Standardise(nn.Module):
    """Gives each channel of a frozen map a mean of zero and a deviation near one."""

    means: Tensor
    gains: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("means", torch.zeros(channels))
        self.register_buffer("gains", torch.ones(channels))

    def fit(self, cells: Tensor) -> None:
        """Take the statistics of (N, C) cells. A channel that barely varies is not blown up."""
        deviations = cells.std(0)
        self.means, self.gains = cells.mean(0), 1 / (deviations + 0.1 * deviations.mean() + 1e-3)

    def forward(self, maps: Tensor) -> Tensor:
        return (maps - self.means) * self.gains


class TwoStreamNeck(nn.Module):
    """Joins the streams at a stride of 16, and passes that down to 8, where the finer maps join."""

    def __init__(
        self,
        channels: Sequence[int],
        wide: int,
        narrow: int,
        blocks: int,
        last_stage: LastStage | None,
    ) -> None:
        """Take the `channels` of the semantic map, and then of each fine one."""
        super().__init__()
        semantic, at_4, at_8, at_16 = channels
        self.last_stage, semantic = last_stage, last_stage.channels if last_stage else semantic
        self.standardise = nn.ModuleList(map(Standardise, channels[1:]))
        self.from_semantic, self.from_16 = nn.Linear(semantic, wide), nn.Linear(at_16, wide)
        self.blocks = nn.ModuleList(residual_block(wide) for _ in range(blocks))
        self.narrow = nn.Linear(wide, narrow)
        self.from_8, self.from_4 = nn.Linear(at_8, narrow), nn.Conv2d(at_4, narrow, 2, stride=2)
        self.mix = nn.Linear(narrow, narrow)

    def fit(self, cells: Sequence[Tensor]) -> None:
        """Take each fine map's statistics from (N, C) cells of it."""
        for layer, sample in zip(self.standardise, cells, strict=True):
            assert isinstance(layer, Standardise)
            layer.fit(sample)

    def forward(self, windows: Windows, drop_channels: Dropout = no_dropout) -> Pyramids:
        at_4, at_8, at_16 = (f(m) for f, m in zip(self.standardise, windows.fine, strict=True))
        semantic = drop_channels(windows.semantic)
        if self.last_stage:
            deep = self.from_semantic(drop_channels(self.last_stage(windows.fine[-1])))
            resize = partial(functional.interpolate, size=at_16.shape[1:3], mode="bilinear")
            wide = on_maps(resize, deep)
        else:
            wide = self.from_semantic(semantic)
        wide = wide + self.from_16(at_16)
        for block in self.blocks:
            wide = wide + block(wide)
        merged = on_maps(_doubled, self.narrow(wide))
        merged = merged + self.from_8(at_8) + on_maps(self.from_4, at_4)
        maps = halvings(merged + self.mix(merged.relu()), LEVELS)
        return Pyramids(
            maps,
            Levels(maps, STRIDES[1]),
            Levels(halvings(wide, LEVELS - 1), CELL),
            Levels(halvings(semantic, LEVELS), CELL),
            Levels(halvings(at_4, LEVELS), STRIDES[0]),
            windows.sizes,
        )


def _doubled(maps: Tensor) -> Tensor:
    return functional.interpolate(maps, scale_factor=2.0, mode="bilinear")
