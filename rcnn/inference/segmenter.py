"""A trained segmentation model, ready for new images."""

from typing import NamedTuple

import numpy as np

from rcnn.arrays import Array, Pixels
from rcnn.data.frames import Frame, Picture
from rcnn.inference.model import Model
from rcnn.inference.predictor import Predictor
from rcnn.modeling.features.maps import MapExtractor
from rcnn.modeling.features.masked import MaskFeatures, pooled_regions
from rcnn.modeling.features.warped import WarpExtractor
from rcnn.modeling.postprocessing import Detections
from rcnn.ops.boxes import as_boxes
from rcnn.ops.images import resize_labels
from rcnn.proposals import propose_masks
from rcnn.proposals.masks import Masks
from rcnn.runtime.hardware import Hardware
from rcnn.segmentation.pasting import MaskPaster


class Segmented(NamedTuple):
    """The semantic segmentation of one image. Both arrays are (H, W), at the image's size."""

    labels: Array  # uint8: 0 for the background, or an index into `classes` plus one
    strengths: Array  # float32: the predicted IoU of the likeliest class


class Segmenter(Predictor):
    """A trained semantic segmentation model. docs/python.md describes it."""

    segments = True

    def __init__(self, model: Model, hardware: Hardware) -> None:
        super().__init__(model, hardware)
        self._paster = MaskPaster.from_tensors(model.tensors, self.settings.segment.features)

    def __call__(self, image: Picture, threshold: float | None = None) -> Segmented:
        """Label every pixel of an image. `threshold` defaults to the tuned one."""
        image, settings = Frame.of(image).read(), self.settings
        masks = propose_masks(image, settings.propose).some(settings.propose.first)
        pasted = self._paster.paste(masks, self._extract(image, masks), settings.segment.paste)
        labels = pasted.labels(self._paster.threshold if threshold is None else threshold)
        superpixels = resize_labels(masks.superpixels, image.shape)
        return Segmented(
            labels[superpixels], pasted.strengths.clip(0, 1).astype(np.float32)[superpixels]
        )

    def summary(self, found: Segmented) -> Detections:
        """Return a detection for each class present: its pixels' bounding box and mean strength."""
        rows = []
        for label in np.flatnonzero(np.bincount(found.labels.ravel())[1:]) + 1:
            own = found.labels == label
            xs, ys = np.flatnonzero(own.any(0)), np.flatnonzero(own.any(1))
            box = xs[0], ys[0], xs[-1] + 1, ys[-1] + 1
            rows.append((float(found.strengths[own].mean()), box, self.classes[label - 1]))
        rows.sort(reverse=True)
        scores, boxes, names = zip(*rows, strict=True) if rows else ((), (), ())
        return Detections(as_boxes(boxes), np.array(scores), list(names))

    def _extract(self, image: Pixels, masks: Masks) -> MaskFeatures:
        extractor, layers = self._extractor, self.settings.features.layer
        if isinstance(extractor, MapExtractor):
            return pooled_regions(extractor(image), masks, layers)
        assert isinstance(extractor, WarpExtractor)
        return MaskFeatures.from_tables(extractor.plain_and_masked(image, masks), layers)
