"""The neck, which turns a backbone's maps into the one map that the RPN and the box head share."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from rcnn.modeling.layers import on_map


def residual_block(width: int) -> nn.Module:
    """Make the layers whose output is added to each cell of a map."""
    return nn.Sequential(nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width))


class Neck(nn.Module):
    """A network that joins the maps, projects them to `width` channels and refines each cell.

    Its residual blocks adapt the features to the task when the backbone is frozen. With a `width`
    of 0, the maps are only joined.
    """

    def __init__(self, channels: int, width: int, blocks: int) -> None:
        super().__init__()
        self.channels = width or channels
        self.project = nn.Linear(channels, width) if width else None
        self.blocks = nn.ModuleList(residual_block(width) for _ in range(blocks))

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        """Merge one or two (H, W, C) maps, the finer first, into one at the finer resolution."""
        if self.project:  # Normalising lets one learning rate suit every backbone.
            maps = [functional.layer_norm(each, each.shape[2:]) for each in maps]
        enlarge = partial(functional.interpolate, size=maps[0].shape[:2], mode="bilinear")
        joined = torch.cat([maps[0], on_map(enlarge, maps[1])], 2) if maps[1:] else maps[0]
        joined = self.project(joined) if self.project else joined
        for block in self.blocks:
            joined = joined + block(joined)
        return joined
