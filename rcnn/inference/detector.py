"""A trained detector, ready for new images."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

from rcnn.arrays import Boxes, Pixels
from rcnn.data.frames import Frame, Picture, frames_of, map_frames
from rcnn.errors import RcnnError
from rcnn.inference.fast_rcnn import Head, open_head
from rcnn.inference.found import Found
from rcnn.inference.model import Model, load_model, reporting_damage
from rcnn.inference.model_folder import HEADS, PROPOSER
from rcnn.inference.predictor import Extractor, Predictor, extractor_of
from rcnn.inference.thresholds import Threshold, above, by_class
from rcnn.inference.two_stream import TwoStreamExtractor
from rcnn.modeling.features.maps import MapExtractor
from rcnn.modeling.features.pooled import ImageMaps
from rcnn.modeling.linear_head import LinearHead
from rcnn.modeling.postprocessing import Detections, Scored, Sigmoids, final
from rcnn.modeling.two_stream.maps import TwoStreamMaps
from rcnn.runtime.hardware import Hardware
from rcnn.settings import THRESHOLD


class Detector(Predictor):
    """A trained R-CNN, SPPnet, Fast R-CNN or Faster R-CNN model. docs/python.md describes it."""

    segments = False

    def __init__(self, model: Model, hardware: Hardware) -> None:
        super().__init__(model, hardware)
        settings, self._sigmoids = self.settings, Sigmoids.from_tensors(model.tensors)
        self._propose: Callable[[Pixels], Boxes] = self._search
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

    def __call__(self, image: Picture, threshold: Threshold = THRESHOLD) -> Found:
        """Return the objects whose probability is at least `threshold`, best first.

        A mapping gives some classes their own thresholds, and leaves the others at the default.
        """
        frame = Frame.of(image)
        return self._find(by_class(threshold, self.classes), frame, frame.read())

    def stream(
        self, source: Picture | Iterable[Any], threshold: Threshold = THRESHOLD, every: int = 1
    ) -> Iterator[Found]:
        """Yield the objects in each picture of a folder, a video or an iterable, in order.

        Of a video, only each `every`th frame is taken. What cannot be read raises at the end.
        """
        if every < 1 or every % 1:
            raise RcnnError(f"`every` must be a whole number from 1 up, not {every}.")
        find, faults = partial(self._find, by_class(threshold, self.classes)), list[str]()
        yield from map_frames(find, frames_of(source, every), self._workers, faults)
        if faults:
            raise RcnnError("\n".join(faults))

    def propose(self, image: Picture) -> Boxes:
        """Return all the (N, 4) proposals for an image, in its pixels and best first."""
        return self._propose(Frame.of(image).read())

    def _find(self, least: Mapping[str, float], frame: Frame, image: Pixels) -> Found:
        boxes, scores, classes = final(self._score(image), self.settings, self._sigmoids)
        found = Detections(boxes, scores, [self.classes[number] for number in classes])
        return Found(*above(least, found)).of(frame)

    def _search(self, image: Pixels) -> Boxes:
        from rcnn.proposals import propose  # Its compiler takes longer to load than an RPN.

        return propose(image, self.settings.propose)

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
