"""What `Detector` and `Segmenter` share: opening a model, and its backbone."""

from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Self

from rcnn.errors import RcnnError
from rcnn.inference.model import Model, load_model
from rcnn.inference.model_folder import BACKBONE, FINE_BACKBONE
from rcnn.inference.two_stream import FineExtractor, TwoStreamExtractor
from rcnn.modeling.features.maps import FullyConnectedLayers, MapExtractor
from rcnn.modeling.features.warped import WarpExtractor
from rcnn.runtime.hardware import Hardware

Extractor = MapExtractor | TwoStreamExtractor | WarpExtractor


def extractor_of(model: Model, hardware: Hardware) -> Extractor:
    """Load the model's backbone, or both of them."""
    file, settings, features = model.folder / BACKBONE, model.settings, model.settings.features
    if settings.is_two_stream:
        fine = FineExtractor(model.folder / FINE_BACKBONE, settings.fine, hardware)
        return TwoStreamExtractor(file, fine, settings, hardware)
    if features.method == "warp":
        return WarpExtractor(file, features, features.stored_layers, hardware)
    reads_fc = features.reads_fc and not settings.is_fast
    layers = FullyConnectedLayers(file, hardware) if reads_fc else None
    return MapExtractor(file, settings.maps, features.stored_maps, hardware, layers)


class Predictor:
    """The base of `Detector` and `Segmenter`, which sets up a model's feature extractor."""

    segments: ClassVar[bool]
    metrics: dict[str, Any] | None = None  # `rcnn.train` gives it those of metrics.json.

    def __init__(self, model: Model, hardware: Hardware) -> None:
        self.classes, self.settings = model.classes, (settings := model.settings)
        if settings.segment.enabled != self.segments:
            kind = "Segmenter" if settings.segment.enabled else "Detector"
            raise RcnnError(f"The model in {model.folder} is a {kind.lower()}. Use rcnn.{kind}.")
        self._extractor, self._workers = extractor_of(model, hardware), hardware.workers

    @classmethod
    def load(
        cls,
        path: str | PathLike[str],
        device: str = "auto",
        precision: str = "auto",
        workers: int | None = None,
    ) -> Self:
        """Open a `model/` folder, or a run directory that has one."""
        hardware = Hardware.for_a_program(device, precision, workers)
        return cls(load_model(Path(path)), hardware)
