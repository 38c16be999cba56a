"""The two frozen backbones, which turn images of any size into maps, tile by tile."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from rcnn.arrays import Pixels
from rcnn.modeling.frozen_backbone import FrozenBackbone, refuse_overflow
from rcnn.modeling.two_stream.maps import (
    CELL,
    SCALE_STEP,
    STRIDES,
    WHOLE_SIDE,
    Quantised,
    TwoStreamMaps,
    View,
)
from rcnn.ops.tiles import Tile, slices, tiles
from rcnn.runtime.parallel import Map
from rcnn.settings import Settings
from rcnn.settings.sections import Fine

MIN_CELLS = 4
SMALL = 500_000  # Enlarging adds no detail, so no image grows further than one of this area may.
FINE_PER_SEMANTIC = 8  # The semantic stream gets at least a pixel for this many of the fine one's.
# These are a tile's side and its margin, in cells. Attention's cost grows with the tile's area.
SEMANTIC_TILES, FINE_TILES = (38, 3), (64, 3)


def fine_sizes(image_hw: tuple[int, ...], fine: Fine) -> list[tuple[int, int]]:
    """Return the (height, width) that the fine backbone sees at each scale, the finest first."""
    area = image_hw[0] * image_hw[1]
    pixels = min(fine.pixels, max(area, fine.growth * min(area, SMALL)))
    sizes = [_snapped(image_hw, pixels, CELL)]
    while max(sizes[-1]) > WHOLE_SIDE:
        sizes.append(_snapped(image_hw, pixels / SCALE_STEP ** (2 * len(sizes)), CELL))
    return sizes


def semantic_size(fine_hw: tuple[int, int], pixels: int, stride: int) -> tuple[int, int]:
    """Return the (height, width) that the semantic backbone sees. It has no cell to spare."""
    fine = fine_hw[0] * fine_hw[1]
    wanted = max(pixels, fine / FINE_PER_SEMANTIC)
    return _snapped(fine_hw, min(wanted, fine * (stride / CELL) ** 2), stride)


def _snapped(image_hw: tuple[int, ...], pixels: float, stride: int) -> tuple[int, int]:
    cells = math.sqrt(pixels / (image_hw[0] * image_hw[1])) / stride
    height, width = (stride * max(round(side * cells), MIN_CELLS) for side in image_hw[:2])
    return height, width


def as_batch(image: Pixels, device: torch.device) -> Tensor:
    """Return a (1, H, W, 3) tensor of the image on that device."""
    return torch.from_numpy(np.require(image, requirements=["C", "W"]))[None].to(device)


def resized(images: Tensor, new_hw: tuple[int, int]) -> Tensor:
    """Resize (B, H, W, 3) images bilinearly with antialiasing, which ONNX can do too."""
    planes = images.permute(0, 3, 1, 2)
    planes = planes if planes.is_cpu else planes.float()  # Only a CPU resizes bytes.
    planes = functional.interpolate(planes, new_hw, mode="bilinear", antialias=True)
    return planes.permute(0, 2, 3, 1)


class Stream(nn.Module):
    """A frozen backbone that runs on each tile, and joins the tiles' cores into whole maps."""

    gains: Tensor
    shifts: Tensor

    def __init__(
        self, frozen: FrozenBackbone, strides: Sequence[int], side_and_margin: tuple[int, int]
    ) -> None:
        super().__init__()
        self.backbone, self.cell = frozen.backbone, strides[-1]
        self._strides, self._tiling = strides, side_and_margin
        self._dtype, self._precision = frozen.dtype, frozen.precision
        self.register_buffer("gains", torch.from_numpy(frozen.normalise.gains))
        self.register_buffer("shifts", torch.from_numpy(frozen.normalise.shifts))

    def maps(self, inputs: Tensor) -> Sequence[Tensor]:
        """Return the (B, C, H, W) maps of normalised (B, 3, H, W) inputs."""
        raise NotImplementedError

    def forward(self, images: Tensor, each: Map) -> list[Sequence[Quantised]]:
        """Return each image's maps, for (B, H, W, 3) pixels whose sides are whole cells."""
        plan = tiles((images.shape[1] // self.cell, images.shape[2] // self.cell), *self._tiling)
        in_a_row = sum(tile.core[1] == 0 for tile in plan)
        by_map = zip(*each(partial(self._cores, images), plan), strict=True)
        return list(zip(*(self._joined(pieces, in_a_row) for pieces in by_map), strict=True))

    @torch.no_grad()
    def _cores(self, images: Tensor, tile: Tile) -> list[Tensor]:
        (left, top, _, _), core = tile.whole, tile.core
        within = core[0] - left, core[1] - top, core[2] - left, core[3] - top
        inputs = images[:, *slices(tile.whole, self.cell)] * self.gains + self.shifts
        maps = self.maps(inputs.permute(0, 3, 1, 2).to(self._dtype))
        cores = []
        for planes, stride in zip(maps, self._strides, strict=True):
            map_hw = inputs.shape[1] // stride, inputs.shape[2] // stride
            if planes.shape[2:] != map_hw:  # A network that does not pad, as AlexNet, loses cells.
                planes = functional.interpolate(planes, map_hw, mode="bilinear")
            cores.append(
                planes[..., *slices(within, self.cell // stride)].permute(0, 2, 3, 1).half()
            )
        return cores

    def _joined(self, pieces: Sequence[Tensor], in_a_row: int) -> list[Quantised]:
        largest = torch.stack([each.float().abs().amax((1, 2)) for each in pieces]).amax(0)
        refuse_overflow(largest, self._precision)
        steps = largest.clamp(1e-6) / 127
        rounded = [(each / steps[:, None, None]).round().to(torch.int8) for each in pieces]
        rows = [torch.cat(rounded[n : n + in_a_row], 2) for n in range(0, len(pieces), in_a_row)]
        return list(map(Quantised, torch.cat(rows, 1), steps))


class SemanticStream(Stream):
    """One map, in which each cell is normalised so that one learning rate suits every backbone."""

    def __init__(self, frozen: FrozenBackbone, layer: str) -> None:
        super().__init__(frozen, [frozen.call(frozen.backbone.stride, layer)], SEMANTIC_TILES)
        self._layer = layer

    def maps(self, inputs: Tensor) -> Sequence[Tensor]:
        cells = self.backbone.maps(inputs, [self._layer])[0].permute(0, 2, 3, 1)
        return [functional.layer_norm(cells, cells.shape[3:]).permute(0, 3, 1, 2)]


class FineStream(Stream):
    """A map at each of the `STRIDES`."""

    def __init__(self, frozen: FrozenBackbone, settings: Fine) -> None:
        super().__init__(frozen, STRIDES, FINE_TILES)
        self.settings = settings
        probe = torch.zeros(1, 3, MIN_CELLS * CELL, MIN_CELLS * CELL)
        frozen.run(lambda: self.maps(frozen.upload(probe)))  # This refuses a network without them.

    def maps(self, inputs: Tensor) -> Sequence[Tensor]:
        return self.backbone.at_strides(inputs, STRIDES)

    def views(
        self, images: Tensor, each: Map, is_mirrored: bool = False
    ) -> tuple[list[list[View]], Tensor]:
        """Return each image's view at each scale, and the images at the finest one."""
        pyramid, by_scale = [images], []
        for scale, input_hw in enumerate(fine_sizes(images.shape[1:], self.settings)):
            pyramid.append(shown := resized(pyramid[-1], input_hw))
            by_image = self(shown.flip(2) if is_mirrored else shown, each)
            by_scale.append([View(maps, scale, is_mirrored) for maps in by_image])
        return [list(views) for views in zip(*by_scale, strict=True)], pyramid[1]


class TwoStreams(nn.Module):
    """Makes all the maps that detection needs."""

    def __init__(self, semantic: FrozenBackbone, fine: FrozenBackbone, settings: Settings) -> None:
        super().__init__()
        self.semantic = SemanticStream(semantic, settings.features.layer)
        self.fine, self._pixels = FineStream(fine, settings.fine), settings.maps.pixels
        semantic.call(self.to, semantic.device)

    def forward(self, images: Tensor, each: Map = map) -> list[TwoStreamMaps]:
        """Take (B, H, W, 3) RGB bytes."""
        views, finest = self.fine.views(images, each)
        input_hw = semantic_size(views[0][0].input_hw, self._pixels, self.semantic.cell)
        by_image = zip(self.semantic(resized(finest, input_hw), each), views, strict=True)
        return [TwoStreamMaps(images.shape[1:3], semantic, own) for (semantic,), own in by_image]
