"""`train`: Fast R-CNN, Faster R-CNN, or one of the latter's four alternating steps."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from rcnn.dataset.sample import Sample
from rcnn.settings import Learning
from stages.extract_maps import ExtractMaps, UncachedMaps
from stages.learner import Learner
from stages.propose import Propose
from stages.run import Run

if TYPE_CHECKING:
    from rcnn.fast.network import FastRcnn
    from rcnn.learning.loop import Task
    from rcnn.networks.weights import Pretrained

HEAD_ONLY = (
    *("train.regions", "train.foreground", "train.background", "train.dropout", "train.box_weight"),
    *("head.targets", "rpn.train_", "rpn.nms", "rpn.min_side"),
)


class Train(Learner):
    version = 1

    def __init__(
        self,
        run: Run,
        extract: ExtractMaps | None,
        propose: Propose | None,
        name: str = "train",
        head: bool = True,
        after: Train | None = None,
    ) -> None:
        """The RPN learns unless there is a `propose`. `after` another step, the trunk is frozen."""
        self.name, self.head, self.after = name, head, after
        self.extract, self.propose = extract, propose
        start = after.backbone if after else run.pretrained
        needs = [stage for stage in (propose, extract, after) if stage]
        super().__init__(run, start, not extract and not after, *needs)
        self.maps = extract or UncachedMaps(self.backbone)

    @property
    def learning(self) -> Learning:
        return self.run.settings.train

    def settings(self) -> dict[str, Any]:
        run = self.run
        every = run.settings.flat()
        read = {key: every[key] for key in ("features.architecture", "features.layer")}
        read |= run.pretrained.settings()
        read |= self.section("maps", "int8") | self.section("pooling", "offset")
        read |= self.section("head") | self.section("train")
        if not run.settings.trains_rpn:
            return read | {"propose.top": every["propose.top"]}
        read |= self.section("rpn", "candidates")
        unread = () if self.head else HEAD_ONLY
        return {key: value for key, value in read.items() if not key.startswith(unread)}

    def inputs(self, sample: Sample) -> list[str | None]:
        image = self.run.data.image_digests[sample]
        digests = [self.extract.digest(sample) if self.extract else image]
        return digests + ([self.propose.slot(sample).digest] if self.propose else [])

    def starting_digests(self) -> list[str | None]:
        layers = [self.after.slots().layers.digest] if self.after else []
        return super().starting_digests() + layers

    def prepare(self) -> None:
        run = self.run
        run.pretrained.fetch()
        if self.tally()[0]:
            from rcnn.fast.building import measure

            measure(run.pretrained.network().backbone, run.settings)  # refuses a misfit

    def load(self) -> FastRcnn:
        from safetensors.numpy import load_file

        from rcnn.fast.building import from_tensors

        return from_tensors(load_file(self.slots().layers.path), self.run.settings)

    def task(self, pretrained: Pretrained) -> Task:
        from rcnn.fast.task import DetectorTask, Example, Phase

        run, data = self.run, self.run.data
        read = self.extract.reader() if self.extract else data.read
        examples = [
            Example(
                sample.id,
                partial(read, sample),
                partial(data.objects, sample, run.classes, run.settings.train.difficult),
                partial(self.propose.read_top, sample) if self.propose else None,
            )
            for sample in data.train
        ]
        start = self.after.load() if self.after else None
        phase = Phase(rpn=not self.propose, head=self.head, start=start)
        return DetectorTask(pretrained, examples, len(run.classes), run.settings, phase)
