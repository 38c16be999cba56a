"""What `train-svm` and `train-bbox` share: one set of weights from the training features."""

from __future__ import annotations

from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, ClassVar

from stages.cache import Shelf, Slot
from stages.extract import Extract
from stages.run import Run
from stages.stage import Stage, listing

if TYPE_CHECKING:
    from rcnn.features.regions import Linear
    from rcnn.training import Job, Opener


class Trainer(Stage):
    head: ClassVar[str]

    def __init__(self, run: Run, extract: Extract) -> None:
        super().__init__(run, extract)
        self.extract = extract

    def steps(self) -> int:
        """How often `train` reports progress."""
        raise NotImplementedError

    def train(self, images: list[Opener], job: Job) -> tuple[dict[str, Linear], list[Any]]:
        """The weights by name, and a report for each class."""
        raise NotImplementedError

    @cached_property
    def classes(self) -> list[str]:
        return self.run.data.classes(self.run.data.train)

    def files(self) -> dict[str, str]:
        return {"the training list": listing(self.run.data.train)} | self.run.data.label_files(
            self.run.data.train
        )

    def slots(self) -> tuple[Slot, Slot]:
        """For the weights and for the report."""
        weights, reports = self._shelves
        inputs = self.extract.training_digest(), self.extract.backbone.slot.digest
        return weights.slot(*inputs), reports.slot(*inputs)

    def tally(self) -> tuple[int, int]:
        return int(not all(slot.digest for slot in self.slots())), 1

    def compute(self) -> None:
        from rcnn.model import save_parts
        from rcnn.training import Job
        from stages.checkpoint import CheckpointFile

        numbers = {name: number for number, name in enumerate(self.classes)}
        images: list[Opener] = [
            partial(self.extract.open_training, sample, numbers) for sample in self.run.data.train
        ]
        self.extract.get_ready_to_read()
        weights, report = self.slots()
        checkpoint = CheckpointFile(weights)
        with self.run.console.progress(self.name, self.steps()) as advance:
            parts, reports = self.train(images, Job(self.run.hardware.workers, advance, checkpoint))
        with weights.writing() as path:
            save_parts(path, **parts)
        report.write_json(dict(zip(self.classes, reports, strict=True)))
        checkpoint.discard()

    def report(self) -> dict[str, Any]:
        return self.slots()[1].read_json()

    @cached_property
    def _shelves(self) -> tuple[Shelf, Shelf]:
        return (
            self.shelf(self.head, ".safetensors", self.settings()),
            self.shelf(f"{self.head}-report", ".json", self.settings()),
        )
