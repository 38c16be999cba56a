"""`evaluate` for segmentation: IoU by class."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from rcnn.dataset.masks import BACKGROUND, VOID
from rcnn.dataset.sample import Sample
from rcnn.parallel import thread_map
from rcnn.settings import Segment as Choices
from stages.cache import Slot
from stages.evaluate import Evaluate
from stages.files import fingerprint
from stages.segmentation.segment import Segment

if TYPE_CHECKING:
    from rcnn.arrays import Array


class EvaluateSegments(Evaluate):
    def __init__(self, segment: Segment) -> None:
        super().__init__(segment.run, segment, segment.about, segment.regions.propose)
        self.segment, self.truth = segment, segment.truth

    def settings(self) -> dict[str, Any]:
        return {}

    def files(self) -> dict[str, str]:
        return self.truth.files(self.truth.scored)

    def slots(self) -> list[Slot]:
        shelf = self.shelf("ious", ".json", self.segment.features)
        return [
            shelf.slot(self.segment.made_from(), fingerprint(self.files()), self.heading_digest)
        ]

    def metrics(self) -> dict[str, Any]:
        import numpy as np

        from rcnn.segmentation.scoring import (
            class_ious,
            mean_iou,
            mean_iou_interval,
            shared_and_joint,
        )

        totals = np.zeros((len(Choices.FEATURES), *[self.truth.labels] * 2), np.int64)
        chosen, areas, objects = self.segment.features, [], []
        found = thread_map(self._confusions, self.truth.scored, self.run.hardware.workers)
        for matrices, count in found:
            totals += matrices
            areas.append(shared_and_joint(matrices[Choices.FEATURES.index(chosen)]))
            objects.append(count)
        scores = {}
        for features, matrix in zip(Choices.FEATURES, totals, strict=True):
            ious = zip([BACKGROUND, *self.truth.classes], class_ious(matrix).tolist(), strict=True)
            scores[features] = {
                "miou": mean_iou(matrix) if matrix.any() else None,
                "iou": {name: iou for name, iou in ious if not np.isnan(iou)},
            }
        interval = list(mean_iou_interval(np.array(areas), objects)) if totals.any() else None
        basis = {"interval": interval, "objects": sum(objects)}
        return scores[chosen] | basis | {"features": chosen, "by_features": scores}

    def _confusions(self, sample: Sample) -> tuple[list[Array], int]:
        """A matrix for each of the features, and the number of objects in the image."""
        import numpy as np

        from rcnn.segmentation.scoring import confusion

        truth = self.truth.read(sample)
        pixels = truth.pixels(self.segment.regions.propose.masks(sample), self.truth.labels)
        labels = self.segment.slots(sample)[0].read_arrays()
        objects = len(set(np.unique(truth.objects).tolist()) - {0, VOID})
        return [confusion(labels[features], pixels) for features in Choices.FEATURES], objects
