"""A trained model, ready for new images."""

import numpy as np

from rcnn.arrays import Boxes, Pixels
from rcnn.detection import Detections, Scored, score_regions, suppress, with_probabilities
from rcnn.errors import RcnnError
from rcnn.fast.building import from_tensors
from rcnn.fast.inference import FastLayers
from rcnn.features.maps import MappedImages
from rcnn.features.pooled import ImageMaps
from rcnn.hardware import Hardware
from rcnn.images import checked_pixels
from rcnn.model import Model, blaming, linear_heads, load_model
from rcnn.model_folder import PROPOSER
from rcnn.predictor import Predictor
from rcnn.proposals import propose
from rcnn.settings import THRESHOLD


class Detector(Predictor):
    segments = False

    def __init__(self, model: Model, hardware: Hardware) -> None:
        super().__init__(model, hardware)
        settings = self.settings
        self._proposer = None
        if settings.propose.method == "rpn" and not settings.trains_rpn:
            self._proposer = Detector(load_model(model.folder / PROPOSER), hardware)

        self._sigmoids = None
        if settings.is_fast:
            with blaming(model.folder):
                layers = from_tensors(model.tensors, settings)
            self._layers = FastLayers(layers, settings, hardware)
        else:
            self._heads = linear_heads(model.classes, model.tensors)
            self._sigmoids = self._heads.sigmoids

    def propose(self, image: Pixels) -> Boxes:
        """All the proposals for an RGB uint8 image, best first."""
        image = checked_pixels(image)
        if self.settings.trains_rpn:
            return self.propose_from_maps(self._maps(image))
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

    def _maps(self, image: Pixels) -> ImageMaps:
        assert isinstance(self._describer, MappedImages)
        return self._describer(image)

    def _score(self, image: Pixels) -> Scored:
        settings = self.settings
        if settings.trains_rpn:
            return self._layers.score(self._maps(image))
        proposals = self.propose(image)[settings.propose.first]
        if settings.is_fast:
            return self._layers.score(self._maps(image), proposals)
        features = self._describer.regions(image, proposals)
        return score_regions(proposals, features, image.shape, self._heads, settings)
