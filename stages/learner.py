"""What `finetune` and `train` share: a checkpointed fit, its weights and its loss log."""

from __future__ import annotations

import csv
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from rcnn.dataset.sample import Sample
from rcnn.settings import Learning
from stages.backbone import TrainedWeights, Weights
from stages.cache import Shelf, Slot
from stages.run import Run
from stages.run_directory import Output
from stages.stage import Cost, JointDigest, Stage

if TYPE_CHECKING:
    from rcnn.learning.loop import Task
    from rcnn.networks.weights import Pretrained

COPIES = 6  # of the weights, at most: a checkpoint holds three, and is replaced by another


class Learnt(NamedTuple):
    layers: Slot  # the new ones
    log: Slot
    backbone: Slot


class Learner(Stage):
    def __init__(self, run: Run, start: Weights, trains_backbone: bool, *needs: Stage) -> None:
        super().__init__(run, *needs)
        self.start, self.trains_backbone = start, trains_backbone
        self.backbone = (
            TrainedWeights(start, lambda: self.slots().backbone) if trains_backbone else start
        )
        self._examples = JointDigest(
            run.data.train, lambda sample: [*self.inputs(sample), run.data.label_digests[sample]]
        )
        self._slots: Learnt | None = None

    @property
    def learning(self) -> Learning:
        raise NotImplementedError

    def inputs(self, sample: Sample) -> list[str | None]:
        """Digests of what it reads of a training image, apart from the labels."""
        raise NotImplementedError

    def starting_digests(self) -> list[str | None]:
        return [self.start.slot.digest]

    def task(self, pretrained: Pretrained) -> Task:
        """It trains that very model, where it trains the backbone."""
        raise NotImplementedError

    def given_files(self) -> dict[str, str]:
        return self.run.pretrained.files()

    def files(self) -> dict[str, str]:
        return (
            self.given_files()
            | self.training_files()
            | self.run.data.image_files(self.run.data.train)
        )

    def slots(self) -> Learnt:
        if not self._slots or not self._slots.layers.key:
            inputs = self._examples(), *self.starting_digests()
            self._slots = Learnt(*(shelf.slot(*inputs) for shelf in self._shelves))
        return self._slots

    def tally(self) -> tuple[int, int]:
        return int(not all(slot.digest for slot in self.slots()[: 2 + self.trains_backbone])), 1

    def cost_left(self) -> Cost:
        if not self.trains_backbone or not self.tally()[0]:
            return Cost()
        return Cost(bytes=COPIES * Path(self.run.pretrained.slot.path).stat().st_size)

    def compute(self) -> None:
        from safetensors.torch import save

        from rcnn.learning.loop import fit
        from rcnn.networks import weights
        from rcnn.training import Job
        from stages.checkpoint import CheckpointFile

        run, slots = self.run, self.slots()
        for slot in slots:  # another attempt's rounding may differ, so its files must not mix in
            slot.discard()
        run.pretrained.release()
        task = self.task(pretrained := self.start.load())
        checkpoint = CheckpointFile(slots.layers)
        with run.console.progress(self.name, task.steps) as advance:
            job = Job(run.hardware.workers, advance, checkpoint, self._note)
            log = fit(task, self.learning, run.hardware, job)
        if self.trains_backbone:
            with slots.backbone.writing() as path:
                weights.save(pretrained, path)
        with slots.layers.writing() as path:
            path.write_bytes(save({k: v.contiguous() for k, v in task.new_layers().items()}))
        slots.log.write_json(log)
        checkpoint.discard()

    def report(self) -> dict[str, float]:
        """The loss log's last row."""
        return {name: column[-1] for name, column in self.log().items()}

    def log(self) -> dict[str, list[Any]]:
        return self.slots().log.read_json()

    def outputs(self) -> list[Output]:
        def write(path: Path) -> None:
            log = self.log()
            with open(path, "w", newline="") as file:
                csv.writer(file).writerows([log, *zip(*log.values(), strict=True)])

        name = f"{self.name}-losses.csv"
        return [Output(name, self.about_training, lambda: str(self.slots().log.digest), write)]

    def _note(self, text: str) -> None:
        self.run.console.say(f"{self.name}: {text}")

    @cached_property
    def _shelves(self) -> list[Shelf]:
        kinds = (
            ("layers", ".safetensors"),
            ("losses", ".json"),
            ("trained-backbones", ".safetensors"),
        )
        return [self.shelf(*kind, (self.name, self.settings())) for kind in kinds]
