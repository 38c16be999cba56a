"""Pooling region features from an image's stored feature maps, as SPPnet does."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol, Self

import numpy as np

from rcnn.arrays import Array, Boxes
from rcnn.modeling.features.regions import MovableFeatures, convert
from rcnn.ops import pyramid_pooling as pooling
from rcnn.ops.boxes import as_boxes, best_scales
from rcnn.settings import Pooling

BLOCK = 512  # Regions are pooled this many at a time when their vectors have to be built.
CLASS_BLOCK = 20  # Classes go in blocks, so that a box is pooled for few besides its own.


@dataclass(frozen=True)
class ImageMaps:
    """One image's feature maps, for each layer and scale."""

    image_hw: tuple[int, ...]
    input_hws: list[tuple[int, int]]  # what the image was resized to, for each scale
    layers: dict[str, list[Array]]  # (H, W, C) fp16 for each scale

    @cached_property
    def floats(self) -> dict[str, list[Array]]:
        """Return `layers` converted to float32."""
        return {
            name: [convert(m.reshape(len(m), -1), np.float32).reshape(m.shape) for m in maps]
            for name, maps in self.layers.items()
        }

    def by_scale(self, layer: str, boxes: Boxes) -> Iterator[tuple[Array, Array, Boxes, float]]:
        """Assign each of the (N, 4) boxes, given in the image's pixels, to its best scale.

        For each scale, yield the indices of its boxes, its (H, W, C) float32 map, those boxes in
        the map's cells, and the map's stride in input pixels.
        """
        choice = best_scales(boxes, self.image_hw, self.input_hws)
        for scale, feature_map in enumerate(self.floats[layer]):
            index = np.flatnonzero(choice == scale)
            to_cells = np.tile(np.divide(feature_map.shape[:2], self.image_hw)[::-1], 2)
            stride = self.input_hws[scale][1] / feature_map.shape[1]
            yield index, feature_map, as_boxes(boxes[index] * to_cells), stride


class FcLayers(Protocol):
    """The interface of `FullyConnectedLayers`, whose module imports this one."""

    grid: int

    def __call__(self, pooled: Array) -> dict[str, Array]: ...


@dataclass(frozen=True)
class PooledRegions(MovableFeatures):
    """Region features that are pooled from the maps whenever they are asked for.

    `boxes` is (N, 4) in the image's pixels. `network` is needed only to read fc6 or fc7.
    """

    maps: ImageMaps
    boxes: Boxes
    settings: Pooling
    network: FcLayers | None

    def at(self, boxes: Boxes) -> Self:
        return replace(self, boxes=boxes)

    def rows(self, layers: str, index: Array) -> Array:
        return np.hstack([self._rows(layer, index) for layer in layers.split("+")])

    def project(self, layers: str, weights: Array) -> Array:
        if not self._is_linear(layers):
            blocks = np.array_split(np.arange(len(self.boxes)), 1 + len(self.boxes) // BLOCK)
            return np.vstack([self.rows(layers, block) @ weights for block in blocks])
        projected, start = np.zeros((len(self.boxes), weights.shape[1]), np.float32), 0
        for name in layers.split("+"):
            stop = start + len(self._cells) * self._channels(name)
            for index, feature_map, boxes, _ in self.maps.by_scale(name, self.boxes):
                part = weights[start:stop]
                projected[index] += pooling.project_averages(feature_map, boxes, self._cells, part)
            start = stop
        return projected

    def project_by_class(self, layers: str, weights: Array, index: Array, classes: Array) -> Array:
        if not self._is_linear(layers):
            return super().project_by_class(layers, weights, index, classes)
        projected = np.empty((len(index), weights.shape[2]), np.float32)
        for first in range(0, weights.shape[1], CLASS_BLOCK):
            if len(own := np.flatnonzero(classes // CLASS_BLOCK == first // CLASS_BLOCK)):
                distinct, places = np.unique(index[own], return_inverse=True)
                some, block = self.at(self.boxes[distinct]), weights[:, first : first + CLASS_BLOCK]
                in_block = classes[own] - first
                projected[own] = MovableFeatures.project_by_class(
                    some, layers, block, places, in_block
                )
        return projected

    def _is_linear(self, layers: str) -> bool:
        """Return whether the maps can be multiplied by the weights before they are pooled."""
        return self.settings.method != "max" and set(layers.split("+")) <= self.maps.layers.keys()

    def _rows(self, layer: str, index: Array) -> Array:
        if layer not in self.maps.layers:
            return convert(self._fully_connected(index)[layer], np.float32)
        pooled = self._pool(layer, index, self.settings.method, self.settings.grids)
        return pooled.reshape(len(index), pooled.shape[1] * pooled.shape[2])

    def fc_inputs(self, index: Array, grid: int) -> Array:
        """Return the (len(index), grid², C) max-pooled pool5 that pretrained fc layers read."""
        return self._pool("pool5", index, "max", [grid])

    def _fully_connected(self, index: Array) -> dict[str, Array]:
        assert self.network
        return self.network(self.fc_inputs(index, self.network.grid))

    def _pool(self, layer: str, index: Array, method: str, grids: Sequence[int]) -> Array:
        count = sum(n * n for n in grids) if method == "max" else len(self._cells)
        pooled = np.empty((len(index), count, self._channels(layer)), np.float32)
        for chosen, feature_map, boxes, stride in self.maps.by_scale(layer, self.boxes[index]):
            if method == "max":
                offset, shape = self.settings.offset, feature_map.shape
                windows = pooling.map_windows(boxes * stride, stride, offset, shape)
                pooled[chosen] = pooling.max_pyramid(feature_map, windows, grids)
            else:
                pooled[chosen] = pooling.average_cells(feature_map, boxes, self._cells)
        return pooled

    def _channels(self, layer: str) -> int:
        return self.maps.layers[layer][0].shape[2]

    @cached_property
    def _cells(self) -> Array:
        return pooling.grid_cells(self.settings.grids, self.settings.context)
