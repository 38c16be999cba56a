"""The two frozen backbones, which turn images of any size into maps, tile by tile."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from rcnn.modeling.frozen_backbone import FrozenBackbone
from rcnn.modeling.layers import normalised_cells
from rcnn.modeling.two_stream.maps import STRIDES
from rcnn.ops.images import Normaliser
from rcnn.ops.tensor_resizing import resized
from rcnn.ops.tiles import Tile, over_tiles, slices
from rcnn.runtime.tracing import Tensors, apart

# These are a tile's side and its margin, in cells. Attention's cost grows with the tile's area.
SEMANTIC_TILES, FINE_TILES = (38, 3), (64, 3)


class Stream(FrozenBackbone):
    """A backbone that runs on each tile, and joins the tiles' cores into whole maps."""

    gains: Tensor
    shifts: Tensor
    strides: Sequence[int]
    side_and_margin: tuple[int, int]

    def __init__(self, file: Path) -> None:
        super().__init__(file)
        normalise = Normaliser(self.facts["mean"], self.facts["std"])
        self.register_buffer("gains", torch.from_numpy(normalise.gains).view(3, 1, 1))
        self.register_buffer("shifts", torch.from_numpy(normalise.shifts).view(3, 1, 1))

    def maps(self, inputs: Tensor) -> Sequence[Tensor]:
        """Return the (B, C, H, W) maps of normalised (B, 3, H, W) inputs."""
        raise NotImplementedError

    def example(self) -> Tensors:
        return torch.zeros(1, 50, 60, 3).byte(), torch.tensor([9, 11]) * self.strides[-1]

    def trial(self) -> Tensors:
        return self.noise(40, 20)[None], torch.tensor([16, 6]) * self.strides[-1]

    def forward(self, images: Tensor, input_hw: Tensor) -> Tensors:
        """Resize (B, H, W, 3) RGB bytes to a size in whole cells, and make their maps.

        Return the resized images, and then each map's (B, H, W, C) values and (B, C) steps.
        """
        shown, cell = resized(images, input_hw), self.strides[-1]

        def cores(tile: Tile) -> Tensors:
            (left, top, _, _), core = tile.whole, tile.core
            within = core[0] - left, core[1] - top, core[2] - left, core[3] - top
            maps = apart(self._on_tile, shown[:, *slices(tile.whole, cell)])
            by_stride = zip(maps, self.strides, strict=True)
            return tuple(each[:, *slices(within, cell // stride)] for each, stride in by_stride)

        grid_hw = shown.shape[1] // cell, shown.shape[2] // cell
        whole = over_tiles(cores, grid_hw, self.side_and_margin, axes=(1, 2))
        return shown, *(part for each in whole for part in _quantised(each))

    def _on_tile(self, images: Tensor) -> Tensors:
        found, inputs = [], images.permute(0, 3, 1, 2) * self.gains + self.shifts
        maps = self.maps(inputs.to(self.dtype))
        for planes, stride in zip(maps, self.strides, strict=True):
            map_hw = images.shape[1] // stride, images.shape[2] // stride
            if planes.shape[2:] != map_hw:  # A network that does not pad, as AlexNet, loses cells.
                planes = functional.interpolate(planes, map_hw, mode="bilinear")
            found.append(planes.permute(0, 2, 3, 1).float())
        return tuple(found)


class SemanticStream(Stream):
    """One map, in which each cell is normalised so that one learning rate suits every backbone."""

    def __init__(self, file: Path, layer: str) -> None:
        super().__init__(file)
        self._layer, self.facts["stride"] = layer, self.backbone.stride(layer)
        self.strides, self.side_and_margin = [self.facts["stride"]], SEMANTIC_TILES

    def maps(self, inputs: Tensor) -> Sequence[Tensor]:
        cells = self.backbone.maps(inputs, [self._layer])[0].permute(0, 2, 3, 1)
        return [normalised_cells(cells).permute(0, 3, 1, 2)]


class FineStream(Stream):
    """A map at each of the `STRIDES`."""

    def __init__(self, file: Path) -> None:
        super().__init__(file)
        self.strides, self.side_and_margin = STRIDES, FINE_TILES
        self.maps(self._probe)  # This refuses a network without them.

    def maps(self, inputs: Tensor) -> Sequence[Tensor]:
        return self.backbone.at_strides(inputs, STRIDES)


def _quantised(maps: Tensor) -> tuple[Tensor, Tensor]:
    steps = maps.abs().amax((1, 2)).clamp(1e-6) / 127
    return (maps / steps[:, None, None]).round_().to(torch.int8), steps
