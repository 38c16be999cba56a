"""`finetune`: R-CNN's network on warped regions, or SPPnet's fully connected layers on its maps."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from rcnn.settings import Learning
from stages.extract_maps import ExtractMaps
from stages.learner import Learner
from stages.propose import Propose
from stages.run import Run

if TYPE_CHECKING:
    from rcnn.learning.loop import Task
    from rcnn.learning.sampling import Example
    from rcnn.networks.weights import Pretrained

WARPING = tuple(
    f"features.{key}" for key in ("architecture", "size", "padding", "warp", "max_pixels")
)


class Finetune(Learner):
    name = "finetune"
    version = 2

    def __init__(self, run: Run, propose: Propose, maps: ExtractMaps | None = None) -> None:
        super().__init__(run, run.pretrained, True, maps, propose, maps or propose)

    @property
    def learning(self) -> Learning:
        return self.run.settings.finetune

    def settings(self) -> dict[str, Any]:
        every, read = self.run.settings.flat(), ("pooling.offset",) if self.extract else WARPING
        own = self.section("finetune", "enabled", *(["unfreeze"] if self.extract else []))
        return self.run.pretrained.settings() | own | {k: every[k] for k in ("propose.top", *read)}

    def prepare(self) -> None:
        self.run.pretrained.fetch()
        if self.tally()[0]:
            self.run.pretrained.network()  # refuses a backbone that cannot take this size

    def task(self, pretrained: Pretrained, examples: list[Example]) -> Task:
        from rcnn.learning.finetuning import OnMaps, OnWarps

        kind = OnMaps if self.extract else OnWarps
        return kind(pretrained, examples, len(self.run.classes), self.run.settings)
