"""A trained detector, ready for new images."""

from collections.abc import Callable
from functools import partial

import numpy as np

from rcnn.arrays import Boxes, Pixels
from rcnn.inference.fast_rcnn import Head, open_head
from rcnn.inference.model import Model, load_model, reporting_damage
from rcnn.inference.model_folder import HEADS, PROPOSER
from rcnn.inference.predictor import Extractor, Predictor, extractor_of
from rcnn.inference.thresholds import Threshold, by_class
from rcnn.inference.two_stream import TwoStreamExtractor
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
            job = "detect" if settings.trains_rpn else "score"
            self._head = _loaded_head(model, hardware, self._extractor, job)
            self._score = self._score_by_network
        else:
            self._score = partial(self._score_linearly, LinearHead.from_tensors(model.tensors))
        if settings.trains_rpn:
            self._propose = lambda image: self._head.propose(_maps(self._extractor, image))
        elif settings.propose.method == "rpn":
            extractor = extractor_of(proposer := load_model(model.folder / PROPOSER), hardware)
            rpn = _loaded_head(proposer, hardware, extractor, "propose")
            self._propose = lambda image: rpn.propose(_maps(extractor, image))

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

    def _rois(self, image: Pixels) -> Boxes:
        """Return the top proposals, which are the ones that the head scores."""
        return self._propose(image)[self.settings.propose.first]

    def _score_by_network(self, image: Pixels) -> Scored:
        """With an RPN of its own, the proposals and the scores come from one pass."""
        given = None if self.settings.trains_rpn else self._rois(image)
        return self._head.score(_maps(self._extractor, image), given)

    def _score_linearly(self, head: LinearHead, image: Pixels) -> Scored:
        assert not isinstance(self._extractor, TwoStreamExtractor)
        proposals = self._rois(image)
        features = self._extractor.regions(image, proposals, self.settings)
        return head.score(proposals, features, image.shape, self.settings)


def _loaded_head(model: Model, hardware: Hardware, extractor: Extractor, job: str) -> Head:
    with reporting_damage(model.folder):
        head = open_head(model.folder / HEADS, model.settings, hardware, extractor.network)
        head.load(job)
    return head


def _maps(extractor: Extractor, image: Pixels) -> ImageMaps | TwoStreamMaps:
    assert isinstance(extractor, MapExtractor | TwoStreamExtractor)
    return extractor(image)
