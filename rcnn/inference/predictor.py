"""What `Detector` and `Segmenter` share: opening a model, and its backbone."""

from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import ClassVar, Self

from rcnn.errors import RcnnError
from rcnn.inference.model import Model, load_model
from rcnn.inference.model_folder import BACKBONE, FINE_BACKBONE
from rcnn.inference.two_stream import TwoStreamExtractor
from rcnn.modeling import weights
from rcnn.modeling.features.maps import MapExtractor
from rcnn.modeling.features.warped import WarpExtractor
from rcnn.modeling.frozen_backbone import FrozenBackbone
from rcnn.runtime.hardware import Hardware


class Predictor:
    """The base of `Detector` and `Segmenter`, which sets up a model's feature extractor."""

    segments: ClassVar[bool]

    def __init__(self, model: Model, hardware: Hardware) -> None:
        self.classes, self.settings = model.classes, (settings := model.settings)
        if settings.segment.enabled != self.segments:
            kind = "Segmenter" if settings.segment.enabled else "Detector"
            raise RcnnError(f"The model in {model.folder} is a {kind.lower()}. Use rcnn.{kind}.")
        pretrained, features = weights.from_file(model.folder / BACKBONE), settings.features
        self._extractor: MapExtractor | TwoStreamExtractor | WarpExtractor
        if settings.is_two_stream:
            both = pretrained, weights.from_file(model.folder / FINE_BACKBONE)
            semantic, fine = (FrozenBackbone(each, hardware) for each in both)
            self._extractor = TwoStreamExtractor(semantic, fine, settings)
        elif features.method == "map":
            network = FrozenBackbone(pretrained, hardware)
            self._extractor = MapExtractor(network, settings.maps, features.stored_maps)
            if settings.maps.int8:
                network.quantise()
        else:  # An image's regions are enough to keep every thread busy.
            network = FrozenBackbone(pretrained, replace(hardware, together=False), features.size)
            self._extractor = WarpExtractor(network, features, features.stored_layers)

    @classmethod
    def load(
        cls,
        path: str | PathLike[str],
        device: str = "auto",
        precision: str = "auto",
        workers: int | None = None,
    ) -> Self:
        """Open a `model/` folder, or a run directory that has one."""
        hardware = Hardware(device, precision, workers or Hardware().workers, together=True)
        return cls(load_model(Path(path)), hardware)
