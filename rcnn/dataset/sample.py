"""One image of a dataset. Nothing is read, and numpy is not imported, until it is asked for."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rcnn.arrays import Array, Boxes, Pixels
    from rcnn.dataset.labels import Labels

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp", ".gif", ".ppm")


@dataclass(frozen=True)
class Sample:
    id: str
    image_path: str
    annotation_path: str

    def read(self) -> Pixels:
        from rcnn.images import read_image

        return read_image(self.image_path)

    @cached_property
    def labels(self) -> Labels:
        from rcnn.dataset.labels import read_labels

        return read_labels(self.annotation_path)

    @property
    def boxes(self) -> Boxes:
        return self.labels.boxes

    @property
    def names(self) -> list[str]:
        return self.labels.names

    @property
    def difficult(self) -> Array:
        return self.labels.difficult
