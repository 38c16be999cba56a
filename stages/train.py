"""`train`: Fast R-CNN, Faster R-CNN, or one of the latter's four alternating steps."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from rcnn.settings import Learning
from stages.extract_maps import ExtractMaps, UncachedMaps
from stages.learner import Learner
from stages.propose import Propose
from stages.run import Run

if TYPE_CHECKING:
    from rcnn.fast.network import FastRcnn
    from rcnn.learning.loop import Task
    from rcnn.learning.sampling import Example
    from rcnn.networks.weights import Pretrained

HEAD_ONLY = (
    *("train.regions", "train.foreground", "train.background", "train.dropout", "train.box_weight"),
    *("head.targets", "rpn.train_", "rpn.nms", "rpn.min_side"),
)


class Train(Learner):
    version = 2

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
        start = after.backbone if after else run.pretrained
        needs = [stage for stage in (propose, extract, after) if stage]
        super().__init__(run, start, not extract and not after, extract, propose, *needs)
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

    def starting_digests(self) -> list[str | None]:
        layers = [self.after.slots().layers.digest] if self.after else []
        return super().starting_digests() + layers

    def prepare(self) -> None:
        run = self.run
        run.pretrained.fetch()
        if self.tally()[0]:
            from rcnn.fast.building import measure

            network = run.pretrained.network()
            network.call(measure, network.backbone, run.settings)  # refuses a misfit

    def load(self) -> FastRcnn:
        from safetensors.numpy import load_file

        from rcnn.fast.building import from_tensors

        return from_tensors(load_file(self.slots().layers.path), self.run.settings)

    def task(self, pretrained: Pretrained, examples: list[Example]) -> Task:
        from rcnn.fast.task import DetectorTask, Phase
        from rcnn.learning.gradients import Rank

        run = self.run
        if self.head and (ranks := Rank.own().among) > run.settings.train.images:
            run.console.say(f"A step has too few images for {ranks} ranks. Raise train.images.")
        start = self.after.load() if self.after else None
        phase = Phase(rpn=not self.propose, head=self.head, start=start)
        return DetectorTask(pretrained, examples, len(run.classes), run.settings, phase)
