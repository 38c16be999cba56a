"""`extract` for R-CNN: features of every proposal, and in a file apart those of the objects.

Kept apart, the proposals' features do not depend on the labels.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from rcnn.dataset.sample import Sample
from stages.backbone import Weights
from stages.cache import Shelf, Slot
from stages.extract import Extract
from stages.propose import Propose
from stages.run import Run
from stages.stage import Stage
from stages.trials import FEW, Cost, timed

if TYPE_CHECKING:
    from rcnn.arrays import Boxes
    from rcnn.features.warped import WarpedRegions


class ExtractWarps(Extract):
    def __init__(self, run: Run, backbone: Weights, propose: Propose, *needs: Stage) -> None:
        super().__init__(run, backbone, propose, *needs)
        self.propose = propose

    def shape(self) -> dict[str, Any]:
        return self._per_region | {"propose.top": self.run.settings.propose.top}

    def files(self) -> dict[str, str]:
        return self.given_files() | self.run.data.label_files(self.run.data.train)

    def find_slots(self, sample: Sample) -> list[Slot]:
        """The proposals' file, and for a training image the objects' too."""
        proposals, objects = self._shelves
        inputs = self.backbone.slot.digest, self.run.data.image_digests[sample]
        slots = [proposals.slot(*inputs, self.propose.slot(sample).digest)]
        if sample in self._trained:
            slots.append(objects.slot(*inputs, self.run.data.label_digests[sample]))
        return slots

    def cost_of(self, samples: list[Sample]) -> Cost:
        import numpy as np

        from stages.feature_files import stored_bytes

        wanted = [sample for sample in samples if not self.slots(sample)[0].digest]
        wanted = [sample for sample in wanted if sample not in self.run.data.partial]
        trials = {
            s: self.propose.boxes_for(s)[self.propose.first]
            for s in wanted[:: len(wanted) // FEW + 1]
        }
        if not (regions := sum(map(len, trials.values()))):  # only the few objects are left
            return Cost()
        busiest = max(trials, key=lambda sample: len(trials[sample]))
        describe = self.describer()
        batches = self.run.hardware.workers if describe.network.on_cpu else 1
        boxes = np.resize(trials[busiest], (describe.batch * batches, 4))
        image = self.run.data.read(busiest)
        seconds, features = timed(lambda: describe(image, boxes))
        trial = Cost(seconds, stored_bytes(features.values()))
        return trial.times(regions / len(trials) * len(wanted) / len(boxes))

    def worker(self) -> Callable[[Sample], None]:
        from stages.feature_files import write_features

        describe = self.announced()

        def work(sample: Sample) -> None:
            image = self.run.data.read(sample)

            def fill(slot: Slot, boxes: Boxes) -> None:
                arrays = {"boxes": boxes, **describe(image, boxes)}
                with slot.writing() as path:
                    write_features(path, arrays, image_hw=image.shape[:2], **self.hardware())

            proposals, *objects = self.slots(sample)
            if not proposals.digest:
                fill(proposals, self.propose.read_top(sample))
            if objects and not objects[0].digest:
                fill(objects[0], self.run.data.labels(sample).trainable().boxes)

        return work

    def describer(self) -> WarpedRegions:
        from rcnn.features.warped import WarpedRegions

        return WarpedRegions(self.backbone.at_hand().network(), self.run.settings.features)

    @cached_property
    def _trained(self) -> set[Sample]:
        return set(self.run.data.train)

    @cached_property
    def _per_region(self) -> dict[str, Any]:
        """Which head reads which of the stored layers makes no difference here."""
        layers = "+".join(self.run.settings.features.stored_layers)
        return self.section("features", "backbone", "layer", "box_layer") | {
            "features.layer and box_layer": layers
        }

    @cached_property
    def _shelves(self) -> tuple[Shelf, Shelf]:
        return (
            self.shelf("features", ".h5", self.shape()),
            self.shelf("object-features", ".h5", self._per_region),
        )
