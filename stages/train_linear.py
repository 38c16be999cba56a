"""What `train-svm` and `train-bbox` share: one set of weights from the training features."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, ClassVar

from rcnn.dataset.sample import Sample
from stages.bundle import Bundle
from stages.cache import Shelf, Slot, save_arrays, save_json
from stages.regions import Regions
from stages.run import Run
from stages.stage import SingleStage

if TYPE_CHECKING:
    from rcnn.features.regions import Linear
    from rcnn.training import Job, Opener


class TrainLinear(SingleStage):
    head: ClassVar[str]

    def __init__(self, run: Run, regions: Regions) -> None:
        super().__init__(run, *regions.needs)
        self.regions = regions

    def steps(self) -> int:
        """How often `train` reports progress."""
        raise NotImplementedError

    def train(self, images: list[Opener], job: Job) -> tuple[dict[str, Linear], list[Any]]:
        """The weights by name, and a report for each class."""
        raise NotImplementedError

    def files(self) -> dict[str, str]:
        return self.training_files()

    def slots(self) -> list[Slot]:
        """For the weights and for the report."""
        return self._bundle().slots()

    def compute(self) -> None:
        from rcnn.model import named_tensors
        from rcnn.training import Job, TrainingImage
        from stages.checkpoint import CheckpointFile

        read = self.regions.reader()

        @contextmanager
        def opened(sample: Sample) -> Iterator[TrainingImage]:
            objects = self.run.data.objects(sample, self.run.classes)
            with read(sample, objects.boxes) as (boxes, features, _):
                yield TrainingImage(objects.boxes, objects.classes, boxes, features)

        images: list[Opener] = [partial(opened, sample) for sample in self.run.data.train]
        checkpoint = CheckpointFile(self.slots()[0])
        with self.run.console.progress(self.name, self.steps()) as advance:
            parts, reports = self.train(images, Job(self.run.hardware.workers, advance, checkpoint))
        self._bundle().write(
            partial(save_arrays, named_tensors(**parts)),
            partial(save_json, dict(zip(self.run.classes, reports, strict=True))),
        )
        checkpoint.discard()

    def release(self) -> None:
        self.regions.backbone.release()

    def report(self) -> dict[str, Any]:
        """Each class's figures."""
        return {
            name: {key: value for key, value in details.items() if not isinstance(value, list)}
            for name, details in self.details().items()
        }

    def details(self) -> dict[str, Any]:
        return self.slots()[1].read_json()

    def _bundle(self) -> Bundle:
        inputs = self.regions.training_digest(), self.regions.backbone.slot.digest
        return Bundle(self._shelves, *inputs)

    @cached_property
    def _shelves(self) -> tuple[Shelf, Shelf]:
        return (
            self.shelf(self.head, ".safetensors", self.settings()),
            self.shelf(f"{self.head}-report", ".json", self.settings()),
        )
