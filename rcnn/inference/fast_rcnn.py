"""Running either kind of trained Fast R-CNN on an image's maps, with arrays in and arrays out."""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import safe_open

from rcnn.arrays import Array, Boxes
from rcnn.errors import RcnnError
from rcnn.files import remembered_sha256
from rcnn.modeling.postprocessing import Scored
from rcnn.modeling.two_stream.maps import TwoStreamMaps
from rcnn.runtime.blueprint import Blueprint
from rcnn.runtime.choice import start, start_in_torch
from rcnn.runtime.hardware import Hardware
from rcnn.runtime.runner import Runner
from rcnn.settings import Settings
from rcnn.settings.fields import maps_behind

TWO_STREAM_MARK = "gate.cut"  # Only that network has a tensor of this name.
# The networks read no other settings, so changing any other needs no new graph.
READ = (
    *("features.layer", "head.neck", "head.blocks", "head.shared_boxes", "fine.width", "pooling.*"),
    *("rpn.*", "propose.top", "detect.rescore", "detect.min_probability", "maps.short_sides"),
)

# These grow with the classes or the objects, so an edit of the labels needs no new trace.
BY_DATASET = "head.scores.", "head.if_mirrored.", "gate.prototypes", "sigmoids."

Start = Callable[[Blueprint], Runner]


class Head:
    """The layers in a file, which are loaded for each job when it first comes up."""

    def __init__(self, blueprint: Blueprint, settings: Settings, start: Start) -> None:
        self._blueprint, self._settings, self._start = blueprint, settings, start
        self._runners, self._lock = dict[str, Runner](), threading.Lock()
        self._digest = remembered_sha256(blueprint.files[0])

    def blueprint(self, job: str) -> Blueprint:
        """Describe the network that does a `Job`."""
        return self._blueprint._replace(options={**self._blueprint.options, "job": job})

    def load(self, job: str) -> Runner:
        with self._lock:
            if job not in self._runners:
                (file,) = self._blueprint.files
                if not file.exists() or remembered_sha256(file) != self._digest:
                    raise RcnnError(f"{file} has changed since it was opened. Load it again.")
                self._runners[job] = self._start(self.blueprint(job))
            return self._runners[job]

    def propose(self, maps: Any) -> Boxes:
        """Return the RPN's proposals, best first."""
        raise NotImplementedError

    def score(self, maps: Any, proposals: Boxes | None = None) -> Scored:
        """Score the proposals, or else the RPN's."""
        job, given = ("detect", []) if proposals is None else ("score", [proposals])
        return Scored(*self._run(job, maps, *given)).ranked(self._settings.detect)

    def _run(self, job: str, maps: Any, *given: Boxes) -> Sequence[Array]:
        raise NotImplementedError


class OnTwoStreams(Head):
    """The network that takes `TwoStreamMaps`, one view at a time."""

    def propose(self, maps: TwoStreamMaps) -> Boxes:
        boxes, objectness = self._run("propose", maps)
        return boxes[np.argsort(-objectness, kind="stable")]

    def _run(self, job: str, maps: TwoStreamMaps, *given: Boxes) -> Sequence[Array]:
        runner, found = self.load(job), []
        for view in maps.views:
            place = np.array([*maps.image_hw, view.scale])
            found.append(runner(place, *chain(maps.semantic or (), *view.maps), *given))
        return [np.concatenate(column) for column in zip(*found, strict=True)]


class OnOneStream(Head):
    """The published parts, which take `ImageMaps`."""

    def propose(self, maps: Any) -> Boxes:
        return self._run("propose", maps)[0]

    def _run(self, job: str, maps: Any, *given: Boxes) -> Sequence[Array]:
        layers = [maps.layers[name] for name in maps_behind(self._settings.features.layer)]
        sizes = np.array([maps.image_hw, *maps.input_hws])
        return self.load(job)(sizes, *chain(*zip(*layers, strict=True)), *given)


def open_head(
    file: Path, settings: Settings, hardware: Hardware, backbone: Runner | None = None
) -> Head:
    """Open the kind of network that the file holds.

    Behind a `backbone`, it gets the quickest runtime. On stored maps it runs in torch, where newly
    trained layers need no preparation.
    """
    with safe_open(file, "numpy") as tensors:
        has_two_streams = TWO_STREAM_MARK in set(tensors.keys())
    options: dict[str, Any] = {"settings": settings.only(*READ)}
    starter = partial(start if backbone else start_in_torch, hardware=hardware)
    if has_two_streams:
        module = "rcnn.modeling.frozen_heads.TwoStreamHead"
        return OnTwoStreams(
            Blueprint(module, (file,), options, any_length=BY_DATASET), settings, starter
        )
    options["channels"] = backbone.facts["channels"] if backbone else {}
    module = "rcnn.modeling.frozen_heads.PublishedHead"
    return OnOneStream(Blueprint(module, (file,), options), settings, starter)
