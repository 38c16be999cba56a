"""A trained model, ready for new images."""

from os import PathLike
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from rcnn.arrays import Array, Boxes, Pixels
from rcnn.detection import Heads, find_candidates
from rcnn.errors import RcnnError
from rcnn.features.maps import MappedImages
from rcnn.features.warped import WarpedRegions
from rcnn.hardware import Hardware
from rcnn.images import checked_pixels
from rcnn.model import load_model
from rcnn.networks import weights
from rcnn.networks.inference import Network
from rcnn.proposals import propose
from rcnn.settings import THRESHOLD, Settings


class Detections(NamedTuple):
    """Best first. A score is the probability that its box is a hit."""

    boxes: Boxes
    scores: Array
    names: list[str]


class Detector:
    def __init__(self, network: Network, heads: Heads, settings: Settings) -> None:
        self.heads, self.settings = heads, settings
        self._describer: MappedImages | WarpedRegions
        if settings.features.method == "map":
            self._describer = MappedImages(network, settings)
        else:
            self._describer = WarpedRegions(network, settings.features)

    @classmethod
    def load(
        cls,
        path: str | PathLike[str],
        device: str = "auto",
        precision: str = "auto",
        workers: int | None = None,
    ) -> Self:
        """Open a `model/` folder, or a run directory that has one."""
        backbone_file, heads, settings = load_model(Path(path))
        hardware = Hardware(device, precision, workers or Hardware().workers)
        network = Network(weights.from_file(backbone_file), settings.features.size, hardware)
        return cls(network, heads, settings)

    @property
    def classes(self) -> list[str]:
        return self.heads.classes

    def __call__(self, image: Pixels, threshold: float = THRESHOLD) -> Detections:
        """The objects in an RGB uint8 image whose probability is at least `threshold`."""
        image = checked_pixels(image)
        if not 0 <= threshold <= 1:
            raise RcnnError(f"The threshold is a probability from 0 to 1, not {threshold}.")
        proposals = propose(image, self.settings.propose)[: self.settings.propose.top or None]
        features = self._describer.regions(image, proposals)
        found = find_candidates(proposals, features, image.shape, self.heads, self.settings)
        index = np.flatnonzero(found.kept & (found.scores >= threshold))
        index = index[np.argsort(-found.scores[index], kind="stable")]
        names = [self.classes[k] for k in found.classes[index]]
        return Detections(found.boxes[index], found.scores[index], names)
