"""What `finetune` and `train` share: a checkpointed fit, its weights and its loss log."""

from __future__ import annotations

import csv
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from rcnn.dataset.sample import Sample
from rcnn.settings import Learning
from stages.backbone import TrainedWeights, Weights
from stages.bundle import Bundle
from stages.cache import Shelf, Slot, save_json
from stages.extract_maps import ExtractMaps
from stages.propose import Propose
from stages.run import Run
from stages.run_directory import Output
from stages.stage import JointDigest, SingleStage, Stage
from stages.trials import Cost

if TYPE_CHECKING:
    from rcnn.learning.loop import Task
    from rcnn.learning.sampling import Example
    from rcnn.networks.weights import Pretrained
    from rcnn.training import Checkpoint

COPIES = 6  # of the weights, at most: a checkpoint holds three, and is replaced by another


class Learnt(NamedTuple):
    layers: Slot  # the new ones
    log: Slot
    backbone: Slot  # the one that it started from, unless that trains too


class Learner(SingleStage):
    def __init__(
        self,
        run: Run,
        start: Weights,
        trains_backbone: bool,
        extract: ExtractMaps | None,
        propose: Propose | None,
        *needs: Stage,
    ) -> None:
        """It reads the maps of `extract`, or without that the photos."""
        super().__init__(run, *needs)
        self.start, self.trains_backbone = start, trains_backbone
        self.extract, self.propose = extract, propose
        self.backbone = (
            TrainedWeights(start, lambda: self.slots().backbone) if trains_backbone else start
        )
        self._examples = JointDigest(run.data.train, self._digests)

    @property
    def learning(self) -> Learning:
        raise NotImplementedError

    def starting_digests(self) -> list[str | None]:
        return [self.start.slot.digest]

    def task(self, pretrained: Pretrained, examples: list[Example]) -> Task:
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
        layers, log, *tuned = self._bundle().slots()
        return Learnt(layers, log, tuned[0] if tuned else self.start.slot)

    def tally(self) -> tuple[int, int]:
        return int(not self.slots().layers.digest), 1

    def cost_left(self) -> Cost:
        if not self.trains_backbone or not self.tally()[0]:
            return Cost()
        return Cost(bytes=COPIES * Path(self.run.pretrained.slot.path).stat().st_size)

    def compute(self) -> None:
        from safetensors.torch import save

        from rcnn.networks import weights
        from stages.checkpoint import CheckpointFile

        pretrained, task, log = self._fit(checkpoint := CheckpointFile(self.slots().layers))
        layers = save({name: values.contiguous() for name, values in task.new_layers().items()})
        backbone = [partial(weights.save, pretrained)] if self.trains_backbone else []
        self._bundle().write(
            lambda path: path.write_bytes(layers), partial(save_json, log), *backbone
        )
        checkpoint.discard()

    def follow(self) -> None:
        """Train along with rank 0, which alone writes."""
        from stages.checkpoint import CheckpointFile

        self._fit(CheckpointFile(self.slots().layers, saves=False))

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

    def _bundle(self) -> Bundle:
        return Bundle(self._shelves, self._examples(), *self.starting_digests())

    def _digests(self, sample: Sample) -> list[str | None]:
        data = self.run.data
        pixels = self.extract.digest(sample) if self.extract else data.image_digests[sample]
        proposals = [self.propose.slot(sample).digest] if self.propose else []
        return [pixels, *proposals, data.label_digests[sample]]

    def _fit(self, checkpoint: Checkpoint) -> tuple[Pretrained, Task, dict[str, list[float]]]:
        from rcnn.learning.loop import fit
        from rcnn.learning.sampling import Example
        from rcnn.training import Job

        run, data = self.run, self.run.data
        run.pretrained.release()
        read = self.extract.reader() if self.extract else data.read
        difficult = not run.settings.is_fast or run.settings.train.difficult
        examples = [
            Example(
                sample.id,
                partial(read, sample),
                partial(data.objects, sample, run.classes, difficult),
                partial(self.propose.read_top, sample) if self.propose else None,
            )
            for sample in data.train
        ]
        task = self.task(pretrained := self.start.load(), examples)
        with run.console.progress(self.name, task.steps) as advance:
            job = Job(run.hardware.workers, advance, checkpoint, self._note)
            return pretrained, task, fit(task, self.learning, run.hardware, job)

    def _note(self, text: str) -> None:
        self.run.console.say(f"{self.name}: {text}")

    @cached_property
    def _shelves(self) -> list[Shelf]:
        kinds = (
            ("layers", ".safetensors"),
            ("losses", ".json"),
            ("trained-backbones", ".safetensors"),
        )
        settings = self.name, self.settings()
        return [self.shelf(*kind, settings) for kind in kinds[: 2 + self.trains_backbone]]
