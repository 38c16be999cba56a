"""What `Detector` and `Segmenter` share: opening a model, and its backbone."""

from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import ClassVar, Self

from rcnn.errors import RcnnError
from rcnn.features.maps import MappedImages
from rcnn.features.warped import WarpedRegions
from rcnn.hardware import Hardware
from rcnn.model import Model, load_model
from rcnn.model_folder import BACKBONE
from rcnn.networks import weights
from rcnn.networks.inference import Network


class Predictor:
    segments: ClassVar[bool]

    def __init__(self, model: Model, hardware: Hardware) -> None:
        self.classes, self.settings = model.classes, (settings := model.settings)
        if settings.segment.enabled != self.segments:
            kind = "Segmenter" if settings.segment.enabled else "Detector"
            raise RcnnError(f"The model in {model.folder} is a {kind.lower()}. Use rcnn.{kind}.")
        pretrained, features = weights.from_file(model.folder / BACKBONE), settings.features
        self._describer: MappedImages | WarpedRegions
        if features.method == "map":
            self._describer = MappedImages(Network(pretrained, features.size, hardware), settings)
        else:  # an image's regions are enough to keep every thread busy
            network = Network(pretrained, features.size, replace(hardware, together=False))
            self._describer = WarpedRegions(network, features)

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
