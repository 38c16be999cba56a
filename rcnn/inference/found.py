"""What a detector returns for one picture."""

import io
from collections import Counter
from typing import Any

from PIL import Image

from rcnn.data.frames import Frame
from rcnn.inference.drawing import draw_detections
from rcnn.modeling.postprocessing import Detections

NOTEBOOK_SIDE = 1200


class Found(Detections):
    """It unpacks as `boxes, scores, names`, and knows its picture. docs/python.md describes it."""

    _picture: Frame

    def of(self, source: Frame) -> "Found":
        self._picture = source
        self.path, self.frame, self.time = source.path, source.number, source.seconds
        return self

    def _replace(self, **columns: Any) -> "Found":
        """Return other detections in the same picture, as after a filter."""
        return Found(**self._asdict() | columns).of(self._picture)

    def counts(self) -> dict[str, int]:
        """Return the number of detections of each class that has any, the commonest first."""
        return dict(Counter(self.names).most_common())

    def draw(self) -> Image.Image:
        """Return a copy of the picture, with each box and its class and score."""
        return draw_detections(self._picture.read(), self)

    def _repr_jpeg_(self) -> bytes:
        (picture := self.draw()).thumbnail((NOTEBOOK_SIDE, NOTEBOOK_SIDE))
        picture.save(buffer := io.BytesIO(), "JPEG", quality=90)
        return buffer.getvalue()
