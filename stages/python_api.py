"""`rcnn.train` and `rcnn.read_features`: the stages for a Python program. See docs/python.md."""

from collections.abc import Mapping, Sequence
from os import PathLike, fspath
from typing import Any

from rcnn.errors import RcnnError
from rcnn.inference.detector import Detector
from rcnn.inference.model import load_model
from rcnn.inference.segmenter import Segmenter
from rcnn.runtime.hardware import Hardware
from rcnn.settings.fields import as_typed
from rcnn.settings.recipes import absolute
from stages.console import Log
from stages.engine.config import Config
from stages.extract.stored import RunFeatures
from stages.request import DEFAULT_OUT, Request
from stages.run import Run
from stages.running import bring_up_to_date, repairing

type Place = str | PathLike[str]


def train(
    data: Place | Sequence[Place] = (),
    recipe: Place | None = None,
    out: Place = DEFAULT_OUT,
    *,
    settings: Mapping[str, Any] | None = None,
    cache: Place | None = None,
    train_split: Place | None = None,
    test_split: Place | None = None,
    reset: bool = False,
    device: str = "auto",
    precision: str = "auto",
    workers: int | None = None,
    quiet: bool = False,
) -> Detector | Segmenter:
    """Do what `rcnn all` does with those options, and return the model with its `metrics`."""
    hardware = Hardware.for_a_program(device, precision, workers)
    request = Request(
        voc=(fspath(data),) if isinstance(data, str | PathLike) else tuple(map(str, data)),
        recipe=_text(recipe),
        out=_text(out),
        assignments=tuple(f"{key}={as_typed(value)}" for key, value in (settings or {}).items()),
        cache=_text(cache),
        train_split=_text(train_split),
        test_split=_text(test_split),
        reset=reset,
        device=device,
        precision=precision,
        workers=hardware.workers,
    )
    outcomes = repairing(bring_up_to_date)(request, Log(quiet), "report")
    model = load_model(request.folder)
    trained = (Segmenter if model.settings.segment.enabled else Detector)(model, hardware)
    trained.metrics = next(each.report for each in outcomes if each.stage == "evaluate")
    return trained


def read_features(run: Place) -> RunFeatures:
    """Return the proposals and the features that a run directory's cache holds, by image id."""
    if not (config := Config.of(folder := absolute(fspath(run)))).voc:
        raise RcnnError(f"There is no run in {folder}. Give the --out of `rcnn extract`.")
    opened = Run.open(folder, config)
    if not (parts := opened.plan.parts):
        raise RcnnError(f"The run in {folder} segments, and only a detector's features are read.")
    (extract,) = opened.plan.named("extract")
    return RunFeatures(opened.context, parts.proposals, extract.steps[0])


def _text(place: Place | None) -> str | None:
    return None if place is None else fspath(place)
