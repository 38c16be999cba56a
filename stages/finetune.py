"""`finetune`: R-CNN's network on warped regions, or SPPnet's fully connected layers on its maps."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from rcnn.dataset.sample import Sample
from rcnn.settings import Learning
from stages.extract_maps import ExtractMaps
from stages.learner import Learner
from stages.propose import Propose
from stages.run import Run

if TYPE_CHECKING:
    from rcnn.learning.loop import Task
    from rcnn.networks.weights import Pretrained

WARPING = tuple(
    f"features.{key}" for key in ("architecture", "size", "padding", "warp", "max_pixels")
)


class Finetune(Learner):
    name = "finetune"
    version = 1

    def __init__(self, run: Run, propose: Propose, maps: ExtractMaps | None = None) -> None:
        super().__init__(run, run.pretrained, True, maps or propose)
        self.propose, self.maps = propose, maps

    @property
    def learning(self) -> Learning:
        return self.run.settings.finetune

    def settings(self) -> dict[str, Any]:
        every, read = self.run.settings.flat(), ("pooling.offset",) if self.maps else WARPING
        own = self.section("finetune", "enabled", *(["unfreeze"] if self.maps else []))
        return self.run.pretrained.settings() | own | {k: every[k] for k in ("propose.top", *read)}

    def inputs(self, sample: Sample) -> list[str | None]:
        pixels = self.maps.digest(sample) if self.maps else self.run.data.image_digests[sample]
        return [pixels, self.propose.slot(sample).digest]

    def prepare(self) -> None:
        self.run.pretrained.fetch()
        if self.tally()[0]:
            self.run.pretrained.network()  # refuses a backbone that cannot take this size

    def task(self, pretrained: Pretrained) -> Task:
        from rcnn.learning.finetuning import OnMaps, OnWarps, RegionSource

        run, data = self.run, self.run.data
        read = self.maps.reader() if self.maps else data.read
        sources = [
            RegionSource(
                sample.id,
                partial(read, sample),
                partial(data.objects, sample, run.classes),
                partial(self.propose.read_top, sample),
            )
            for sample in data.train
        ]
        return (OnMaps if self.maps else OnWarps)(
            pretrained, sources, len(run.classes), run.settings
        )
