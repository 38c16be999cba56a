"""Running the two frozen backbones on an image of any size, in tiles."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rcnn.arrays import Array, Pixels
from rcnn.modeling.frozen_backbone import FrozenBackbone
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
from rcnn.settings import Settings

MIN_CELLS = 4
# Enlarging helps small objects, but adds no detail. So it stops at both of these.
MOST_GROWTH, MOST_ENLARGED = 2, 1_000_000
FINE_PER_SEMANTIC = 8  # The semantic stream gets at least a pixel for this many of the fine one's.
# These are a tile's side and its margin, in cells. Attention's cost grows with the tile's area.
SEMANTIC_TILES, FINE_TILES = (38, 3), (64, 3)


def fine_sizes(image_hw: tuple[int, ...], pixels: int) -> list[tuple[int, int]]:
    """Return the (height, width) that the fine backbone sees at each scale, the finest first."""
    area = image_hw[0] * image_hw[1]
    pixels = min(pixels, max(area, min(MOST_GROWTH * area, MOST_ENLARGED)))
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


def resized(image: Pixels, new_hw: tuple[int, int]) -> Pixels:
    """Resize bilinearly with antialiasing, which ONNX can do too."""
    planes = torch.from_numpy(np.require(image, requirements=["C", "W"]))[None].permute(0, 3, 1, 2)
    planes = functional.interpolate(planes, new_hw, mode="bilinear", antialias=True)
    return planes[0].permute(1, 2, 0).numpy()


class FineExtractor:
    """Makes an image's views. All its work runs on the threads of `host`, by default its own."""

    def __init__(
        self, network: FrozenBackbone, pixels: int, host: FrozenBackbone | None = None
    ) -> None:
        self.network, self._pixels, self._host = network, pixels, host or network
        self._maps = partial(network.backbone.at_strides, strides=STRIDES)
        self(np.zeros((1, 1, 3), np.uint8))  # This refuses a network that lacks those maps.

    def __call__(self, image: Pixels, is_mirrored: bool = False) -> list[View]:
        views = []
        for scale, input_hw in enumerate(fine_sizes(image.shape, self._pixels)):
            image = self._host.run(partial(resized, image, input_hw))
            shown = image[:, ::-1] if is_mirrored else image
            maps = _in_tiles(self._host, self.network, self._maps, shown, CELL, FINE_TILES)
            views.append(View(maps, scale, is_mirrored))
        return views


class TwoStreamExtractor:
    """Makes all the maps that detection needs."""

    def __init__(self, network: FrozenBackbone, fine: FrozenBackbone, settings: Settings) -> None:
        self.network, self._pixels = network, settings.maps.pixels
        self._layer = settings.features.layer
        self._views = FineExtractor(fine, settings.fine.pixels, network)
        self._stride = network.call(network.backbone.stride, self._layer)

    def __call__(self, image: Pixels) -> TwoStreamMaps:
        network, views = self.network, self._views(image)
        input_hw = semantic_size(views[0].input_hw, self._pixels, self._stride)
        small = network.run(partial(resized, image, input_hw))
        (semantic,) = _in_tiles(network, network, self._map, small, self._stride, SEMANTIC_TILES)
        return TwoStreamMaps(image.shape[:2], semantic, views)

    def _map(self, pixels: Tensor) -> list[Tensor]:
        """Normalise each cell, so that one learning rate suits every backbone."""
        cells = self.network.backbone.maps(pixels, [self._layer])[0].permute(0, 2, 3, 1)
        return [functional.layer_norm(cells, cells.shape[3:]).permute(0, 3, 1, 2)]


def _in_tiles(
    host: FrozenBackbone,
    network: FrozenBackbone,
    maps_of: Callable[[Tensor], Sequence[Tensor]],
    image: Pixels,
    cell: int,
    side_and_margin: tuple[int, int],
) -> list[Quantised]:
    """Run `maps_of` on each tile of the image, and join the tiles' cores into whole maps."""

    def core_maps(tile: Tile) -> list[Array]:
        (left, top, right, _), core = tile.whole, tile.core
        within = core[0] - left, core[1] - top, core[2] - left, core[3] - top
        pixels = torch.from_numpy(network.normalise(image[slices(tile.whole, cell)]))
        with torch.inference_mode():
            batches = maps_of(network.upload(pixels[None].permute(0, 3, 1, 2)))
            maps = (each[0].permute(1, 2, 0) for each in batches)
            return [network.to_half(m[slices(within, m.shape[1] // (right - left))]) for m in maps]

    plan = tiles((image.shape[0] // cell, image.shape[1] // cell), *side_and_margin)
    in_a_row = sum(tile.core[1] == 0 for tile in plan)
    by_map = zip(*host.map(core_maps, plan), strict=True)
    return [_quantised(pieces, in_a_row) for pieces in by_map]


def _quantised(pieces: Sequence[Array], in_a_row: int) -> Quantised:
    halves = [torch.from_numpy(each) for each in pieces]
    largest = torch.stack([each.float().abs().amax((0, 1)) for each in halves]).amax(0)
    steps = largest.clamp(1e-6) / 127
    whole = [(each / steps).round().to(torch.int8).numpy() for each in halves]
    rows = [np.hstack(whole[n : n + in_a_row]) for n in range(0, len(whole), in_a_row)]
    return Quantised(np.vstack(rows), steps.numpy())
