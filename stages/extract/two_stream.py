"""Storing and reading each image's semantic and fine maps. docs/formats.md describes the files."""

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import lru_cache
from typing import Any

import cv2
import numpy as np
import torch

from rcnn.arrays import Array, Pixels
from rcnn.data.sample import Sample
from rcnn.inference.two_stream import (
    LARGE_IMAGES_TURN,
    FineExtractor,
    TwoStreamExtractor,
    is_large,
)
from rcnn.modeling.two_stream.maps import STRIDES, Quantised, TwoStreamMaps, View
from rcnn.modeling.two_stream.sizes import fine_sizes
from rcnn.runtime.parallel import raise_if_cancelled
from rcnn.settings import Settings
from stages.engine.context import Context, loaded_once
from stages.engine.costs import Cost, timed
from stages.engine.records import Worker
from stages.extract.feature_files import features_bytes, open_features
from stages.extract.networks import announce, file_of, made_on
from stages.extract.steps import MirroredViews, StreamMaps, TrainingMaps

Layout = dict[str, tuple[int, tuple[int, ...], Array]]  # each map's offset, shape and steps
TIMED_SIDE = 1920


@loaded_once
def extractor(step: StreamMaps, context: Context) -> TwoStreamExtractor:
    file, fine = file_of(step.semantic, context), _fine_extractor(step, context)
    return TwoStreamExtractor(file, fine, step.settings, context.hardware)


def _fine_extractor(step: StreamMaps | MirroredViews, context: Context) -> FineExtractor:
    return FineExtractor(file_of(step.fine, context), step.settings.fine, context.hardware)


def worker(step: StreamMaps, context: Context) -> Worker:
    extract = extractor(step, context)
    announce(extract.network, context)
    attributes = made_on(extract.network)
    return _worker(lambda image: _maps_bytes(extract(image), attributes), step.settings, context)


def mirrored_worker(step: MirroredViews, context: Context) -> Worker:
    extract = _fine_extractor(step, context)

    def to_bytes(image: Pixels) -> bytes:
        views, _ = extract(cv2.flip(image, 1))
        return _file_bytes(_by_name(views), made_on(extract.network))

    return _worker(to_bytes, step.settings, context)


def _worker(to_bytes: Callable[[Pixels], bytes], settings: Settings, context: Context) -> Worker:
    """A large image waits for its turn before it is decoded, since its pixels take memory too."""

    def work(sample: Sample) -> bytes:
        waits = is_large(context.data.facts(sample).pixels, settings.fine)
        with LARGE_IMAGES_TURN if waits else nullcontext():
            raise_if_cancelled()
            return to_bytes(context.data.read(sample))

    return work


def estimate(step: StreamMaps, context: Context, samples: list[Sample]) -> Cost:
    """Time one image, or a corner of a large one. The bytes allow for the mirrored views."""
    image, extract = context.data.read(samples[-1]), extractor(step, context)
    seconds, maps = timed(lambda: extract(image[:TIMED_SIDE, :TIMED_SIDE]))
    whole_hw = fine_sizes(np.array(image.shape[:2]), step.settings.fine)[0]
    share = math.prod(maps.views[0].input_hw) / math.prod(whole_hw)
    fine = sum(each.values.nbytes for each in _by_name(maps.views).values())
    semantic = maps.semantic.values.nbytes if maps.semantic else 0
    side_by_side = context.hardware.workers if extract.network.on_cpu else 1
    cost = Cost(seconds / side_by_side, semantic + 2 * fine)
    return cost.times(len(samples) / share)


def reader(step: StreamMaps, context: Context) -> Callable[[Sample], TwoStreamMaps]:
    return lambda sample: read_stream_maps(context.slot(step, sample).path)


def training_reader(maps: TrainingMaps, context: Context) -> Callable[[Sample], TwoStreamMaps]:
    plain, mirrored = reader(maps.plain, context), maps.mirrored
    if not mirrored:
        return plain
    return lambda s: plain(s).with_views(_views(_mapped(context.slot(mirrored, s).path), True))


def read_stream_maps(path: str) -> TwoStreamMaps:
    """Map the file into memory, so that cutting a window reads no more than that window."""
    maps = _mapped(path)
    return TwoStreamMaps(_layout(path)[1], maps.get("semantic"), _views(maps, False))


def _by_name(views: Sequence[View]) -> dict[str, Quantised]:
    pairs = ((view, zip(STRIDES, view.maps, strict=True)) for view in views)
    return {f"fine-{view.scale}-{stride}": m for view, maps in pairs for stride, m in maps}


def _views(maps: dict[str, Quantised], is_mirrored: bool) -> list[View]:
    scales = range(sum(name.startswith("fine") for name in maps) // len(STRIDES))
    return [View([maps[f"fine-{n}-{s}"] for s in STRIDES], n, is_mirrored) for n in scales]


def _maps_bytes(maps: TwoStreamMaps, attributes: dict[str, Any]) -> bytes:
    named = ({"semantic": maps.semantic} if maps.semantic else {}) | _by_name(maps.views)
    return _file_bytes(named, attributes | {"image_hw": maps.image_hw})


def _file_bytes(maps: dict[str, Quantised], attributes: dict[str, Any]) -> bytes:
    arrays = {f"{name}/{k}": v for name, each in maps.items() for k, v in each._asdict().items()}
    return features_bytes(arrays, **attributes)


def _mapped(path: str) -> dict[str, Quantised]:
    whole = np.memmap(path, np.int8, "c")  # Torch takes no array that is read-only.
    return {
        name: Quantised(*map(torch.from_numpy, (np.ndarray(shape, np.int8, whole, offset), steps)))
        for name, (offset, shape, steps) in _layout(path)[0].items()
    }


@lru_cache(maxsize=10_000)
def _layout(path: str) -> tuple[Layout, tuple[int, ...]]:
    """Find where the maps lie in a file, and the image's size. A file never changes."""
    with open_features(path) as file:
        parts = ((name, group["values"], group["steps"][()]) for name, group in file.items())
        layout = {name: (each.id.get_offset(), each.shape, steps) for name, each, steps in parts}
        return layout, tuple(map(int, file.attrs.get("image_hw", ())))
