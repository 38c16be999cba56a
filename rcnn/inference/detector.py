"""A trained detector, ready for new images."""

from collections.abc import Callable
from functools import partial

import numpy as np

from rcnn.arrays import Boxes, Pixels
from rcnn.inference.fast_rcnn import frozen_network
from rcnn.inference.model import Model, load_model, reporting_damage
from rcnn.inference.model_folder import PROPOSER
from rcnn.inference.predictor import Predictor
from rcnn.inference.thresholds import Threshold, by_class
from rcnn.inference.two_stream import FrozenTwoStream, TwoStreamExtractor
from rcnn.modeling.features.maps import MapExtractor
from rcnn.modeling.features.pooled import ImageMaps
from rcnn.modeling.linear_head import LinearHead
from rcnn.modeling.postprocessing import (
    Detections,
    Scored,
    Sigmoids,
    per_class_nms,
    with_probabilities,
)
from rcnn.modeling.two_stream.maps import TwoStreamMaps
from rcnn.ops.images import checked_pixels
from rcnn.proposals import propose
from rcnn.runtime.hardware import Hardware
from rcnn.settings import THRESHOLD


class Detector(Predictor):
    """A trained R-CNN, SPPnet, Fast R-CNN or Faster R-CNN model. docs/python.md describes it."""

    segments = False

    def __init__(self, model: Model, hardware: Hardware) -> None:
        super().__init__(model, hardware)
        settings, self._sigmoids = self.settings, Sigmoids.from_tensors(model.tensors)
        self._propose: Callable[[Pixels], Boxes] = partial(propose, settings=settings.propose)
        self._score: Callable[[Pixels], Scored]
        if settings.is_fast:
            with reporting_damage(model.folder):
                self._network = frozen_network(model.tensors, settings, hardware)
            self._score = self._score_by_network
        else:
            self._score = partial(self._score_linearly, LinearHead.from_tensors(model.tensors))
        if settings.trains_rpn:
            self._propose = lambda image: self.propose_from_maps(self._maps(image))
        elif settings.propose.method == "rpn":
            self._propose = Detector(load_model(model.folder / PROPOSER), hardware).propose

    def __call__(self, image: Pixels, threshold: Threshold = THRESHOLD) -> Detections:
        """Return the objects in an RGB uint8 image whose probability is at least `threshold`.

        A mapping gives some classes their own thresholds, and leaves the others at the default.
        """
        image = checked_pixels(image)
        least = np.array([*by_class(threshold, self.classes).values()])
        found = per_class_nms(self._score(image), self.settings.detect)
        found = with_probabilities(found, self.settings.head.method, self._sigmoids)
        index = np.flatnonzero(found.kept & (found.scores >= least[found.classes]))
        index = index[np.argsort(-found.scores[index], kind="stable")]
        names = [self.classes[k] for k in found.classes[index]]
        return Detections(found.boxes[index], found.scores[index], names)

    def propose(self, image: Pixels) -> Boxes:
        """Return all the (N, 4) proposals for an RGB uint8 image, in its pixels and best first."""
        return self._propose(checked_pixels(image))

    def propose_from_maps(self, maps: ImageMaps | TwoStreamMaps) -> Boxes:
        """Return the proposals of the model's own RPN, from maps that its backbone has made."""
        return self._network.propose(maps)

    def _rois(self, image: Pixels) -> Boxes:
        """Return the top proposals, which are the ones that the head scores."""
        return self._propose(image)[self.settings.propose.first]

    def _maps(self, image: Pixels) -> ImageMaps | TwoStreamMaps:
        assert isinstance(self._extractor, MapExtractor | TwoStreamExtractor)
        return self._extractor(image)

    def _score_by_network(self, image: Pixels) -> Scored:
        """With an RPN of its own, the proposals and the scores come from one pass."""
        given, network = None if self.settings.trains_rpn else self._rois(image), self._network
        if isinstance(network, FrozenTwoStream) and isinstance(self._extractor, TwoStreamExtractor):
            return network.score_image(self._extractor.streams, image, given)
        return network.score(self._maps(image), given)

    def _score_linearly(self, head: LinearHead, image: Pixels) -> Scored:
        assert not isinstance(self._extractor, TwoStreamExtractor)
        proposals = self._rois(image)
        features = self._extractor.regions(image, proposals, self.settings)
        return head.score(proposals, features, image.shape, self.settings)
