"""`detect` for R-CNN and SPPnet, whose heads are linear functions of fixed features."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from rcnn.dataset.sample import Sample
from rcnn.parallel import thread_map
from stages.cache import Shelf, Slot
from stages.detect import Detect, scored_once
from stages.finetune import Finetune
from stages.run import Run
from stages.stage import Stage
from stages.subsets import drawn
from stages.train_bbox import TrainBbox
from stages.train_svm import TrainSvm

if TYPE_CHECKING:
    from rcnn.analysis.negatives import Negative
    from rcnn.arrays import Array
    from rcnn.dataset.labels import Labels
    from rcnn.detection import Candidates, Scored, Sigmoids

CALIBRATION_IMAGES = 600  # plenty for two numbers a class


class DetectLinear(Detect):
    def __init__(self, run: Run, scoring: Stage, bbox: TrainBbox) -> None:
        super().__init__(run, bbox.regions.propose, bbox.regions.backbone, scoring, bbox)
        self.bbox, self.regions = bbox, bbox.regions

    def reading(self) -> Any:
        features = self.run.settings.features
        return features.layer, features.box_layer, self.regions.reading()

    def inputs(self, sample: Sample) -> list[str | None]:
        return self.regions.digests(sample)

    def runs_a_network(self) -> bool:
        features = self.run.settings.features
        return features.method == "map" and features.reads_fc and not self.is_scored()

    def scorer(self) -> Callable[[Sample], Scored]:
        return self.scorers([""])[0]

    def scorers(self, names: list[str]) -> list[Callable[[Sample], Scored]]:
        """One for each of those sets of weights."""
        from rcnn.detection import Heads, score_regions
        from rcnn.model import linear_heads

        run, read, tensors = self.run, self.regions.reader(), self._tensors(self.weights())

        def score(heads: Heads, sample: Sample) -> Scored:
            with read(sample) as regions:
                return score_regions(*regions, heads, run.settings)

        return [partial(score, linear_heads(run.classes, tensors, name)) for name in names]

    def heads(self) -> dict[str, Array]:
        tensors = self._tensors([*self.weights(), *self.finishing()])
        return {name: tensor for name, tensor in tensors.items() if not name.startswith("fold")}

    @staticmethod
    def _tensors(slots: list[Slot]) -> dict[str, Array]:
        return {name: tensor for slot in slots for name, tensor in slot.read_arrays().items()}


class DetectBySoftmax(DetectLinear):
    def __init__(self, run: Run, finetune: Finetune, bbox: TrainBbox) -> None:
        super().__init__(run, finetune, bbox)
        self.finetune = finetune

    def weights(self) -> list[Slot]:
        return [self.finetune.slots().layers, self.bbox.slots()[0]]


class DetectBySvms(DetectLinear):
    """It first calibrates, by detecting on training images with SVMs that never saw them."""

    def __init__(self, run: Run, svm: TrainSvm, bbox: TrainBbox) -> None:
        super().__init__(run, svm, bbox)
        self.svm = svm

    def weights(self) -> list[Slot]:
        return [self.svm.slots()[0], self.bbox.slots()[0]]

    def finishing(self) -> list[Slot]:
        return [self._sigmoids.slot(*self._trained_digests())]

    def tally(self) -> tuple[int, int]:
        self._held_out()  # so that the cache keeps them
        return super().tally()

    def finish_model(self) -> Sigmoids:
        from rcnn.detection import Sigmoids
        from rcnn.model import named_tensors

        (slot,) = self.finishing()
        if not slot.digest:
            slot.write_arrays(named_tensors(sigmoids=self._calibrate()))
        tensors = slot.read_arrays()
        return Sigmoids(tensors["sigmoids.slopes"], tensors["sigmoids.shifts"])

    def hard_negatives(self) -> dict[str, list[Negative]]:
        """The hardest that were mined, one from an image."""
        import numpy as np

        from rcnn.analysis.negatives import Negative

        data, found = self.run.data, {}
        for name, details in self.svm.details().items():
            negatives: dict[Sample, Negative] = {}
            for number, row, margin in details.get("hardest", []):
                sample = data.train[number]
                boxes = np.vstack(
                    [data.labels(sample).trainable().boxes, self.propose.read(sample)]
                )
                negatives.setdefault(sample, Negative(sample, boxes[row], margin))
            found[name] = list(negatives.values())
        return found

    def _trained_digests(self) -> list[str | None]:
        return [self.regions.training_digest(), *(slot.digest for slot in self.weights())]

    def _held_out(self) -> dict[int, Slot]:
        """The scored boxes of some training images, by their numbers."""
        inputs = self._trained_digests()
        return {
            number: self.scored_shelf.slot(*inputs, str(number)) for number in self._calibrated_on
        }

    def _calibrate(self) -> Sigmoids:
        from rcnn.calibration import calibrate
        from rcnn.detection import suppress

        run, slots, folds = self.run, self._held_out(), self.run.settings.svm.folds
        is_scored = all(slot.digest for slot in slots.values())
        scorers = [None] * folds if is_scored else self.scorers([f"fold{n}" for n in range(folds)])

        with run.console.progress("calibrate", len(slots)) as advance:

            def held_out(number: int) -> tuple[Candidates, Labels]:
                sample = run.data.train[number]
                scored = scored_once(slots[number], sample, scorers[number % folds])
                advance()
                return suppress(scored, run.settings.detect), run.data.labels(sample)

            return calibrate(thread_map(held_out, slots, run.hardware.workers), run.classes)

    @cached_property
    def _calibrated_on(self) -> list[int]:
        return drawn(self.run.data.complete_numbers, CALIBRATION_IMAGES)

    @cached_property
    def _sigmoids(self) -> Shelf:
        return self.suppressed_shelf("sigmoids")
