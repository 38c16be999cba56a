"""A trained model, ready for new images."""

from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from rcnn.arrays import Array, Boxes, Pixels
from rcnn.detection import Scored, score_regions, suppress, with_probabilities
from rcnn.errors import RcnnError
from rcnn.fast.building import from_tensors
from rcnn.fast.inference import FastLayers
from rcnn.features.maps import MappedImages
from rcnn.features.pooled import ImageMaps
from rcnn.features.warped import WarpedRegions
from rcnn.hardware import Hardware
from rcnn.images import checked_pixels
from rcnn.model import Model, blaming, linear_heads, load_model
from rcnn.model_folder import BACKBONE, PROPOSER
from rcnn.networks import weights
from rcnn.networks.inference import Network
from rcnn.proposals import propose
from rcnn.settings import THRESHOLD


class Detections(NamedTuple):
    """Best first. A score is a probability."""

    boxes: Boxes
    scores: Array
    names: list[str]


class Detector:
    def __init__(self, model: Model, hardware: Hardware) -> None:
        self.classes, self.settings = model.classes, (settings := model.settings)
        self._proposer = None
        if settings.propose.method == "rpn" and not settings.trains_rpn:
            self._proposer = Detector(load_model(model.folder / PROPOSER), hardware)

        pretrained, features = weights.from_file(model.folder / BACKBONE), settings.features
        if features.method == "map":
            self._mapper = MappedImages(Network(pretrained, features.size, hardware), settings)
            self._regions = self._mapper.regions
        else:  # an image's regions are enough to keep every thread busy
            network = Network(pretrained, features.size, replace(hardware, together=False))
            self._regions = WarpedRegions(network, features).regions

        self._sigmoids = None
        if settings.is_fast:
            with blaming(model.folder):
                layers = from_tensors(model.tensors, settings)
            self._layers = FastLayers(layers, settings, hardware)
        else:
            self._heads = linear_heads(model.classes, model.tensors)
            self._sigmoids = self._heads.sigmoids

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

    def propose(self, image: Pixels) -> Boxes:
        """All the proposals for an RGB uint8 image, best first."""
        image = checked_pixels(image)
        if self.settings.trains_rpn:
            return self.propose_from_maps(self._mapper(image))
        return (
            self._proposer.propose(image)
            if self._proposer
            else propose(image, self.settings.propose)
        )

    def propose_from_maps(self, maps: ImageMaps) -> Boxes:
        return self._layers.propose(maps, self.settings.rpn.candidates)

    def __call__(self, image: Pixels, threshold: float = THRESHOLD) -> Detections:
        """The objects in an RGB uint8 image whose probability is at least `threshold`."""
        image = checked_pixels(image)
        if not 0 <= threshold <= 1:
            raise RcnnError(f"The threshold is a probability from 0 to 1, not {threshold}.")
        found = with_probabilities(
            suppress(self._score(image), self.settings.detect), self._sigmoids
        )
        index = np.flatnonzero(found.kept & (found.scores >= threshold))
        index = index[np.argsort(-found.scores[index], kind="stable")]
        names = [self.classes[k] for k in found.classes[index]]
        return Detections(found.boxes[index], found.scores[index], names)

    def _score(self, image: Pixels) -> Scored:
        settings = self.settings
        if settings.trains_rpn:
            return self._layers.score(self._mapper(image))
        proposals = self.propose(image)[: settings.propose.top or None]
        if settings.is_fast:
            return self._layers.score(self._mapper(image), proposals)
        features = self._regions(image, proposals)
        return score_regions(proposals, features, image.shape, self._heads, settings)
