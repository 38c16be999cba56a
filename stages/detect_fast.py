"""`detect` for Fast and Faster R-CNN."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from rcnn.dataset.sample import Sample
from stages.cache import Slot
from stages.detect import Detect
from stages.propose import Propose
from stages.run import Run
from stages.train import Train

if TYPE_CHECKING:
    from rcnn.arrays import Array
    from rcnn.detection import Scored


class DetectFast(Detect):
    def __init__(self, run: Run, train: Train, propose: Propose) -> None:
        needs = [train, propose] if run.settings.trains_rpn else [train]
        super().__init__(run, propose, train.backbone, *needs)
        self.train = train
        self._factorised = self.shelf("svd", ".safetensors", run.settings.detect.svd)

    def reading(self) -> Any:
        return self.propose.top, self.train.settings()

    def inputs(self, sample: Sample) -> list[str | None]:
        return [self.train.maps.digest(sample), self.propose.slot(sample).digest]

    def weights(self) -> list[Slot]:
        layers = self.train.slots().layers
        return [self._factorised.slot(layers.digest) if self.run.settings.detect.svd else layers]

    def finish_model(self) -> None:
        if not (slot := self.weights()[0]).digest:
            from rcnn.fast.svd import truncated

            layers = self.train.slots().layers.read_arrays()
            slot.write_arrays(truncated(layers, self.run.settings.detect.svd))

    def runs_a_network(self) -> bool:
        return not self.is_scored()

    def heads(self) -> dict[str, Array]:
        return self.weights()[0].read_arrays()

    def scorer(self) -> Callable[[Sample], Scored]:
        from rcnn.fast.building import from_tensors
        from rcnn.fast.inference import FastLayers

        run, read = self.run, self.train.maps.reader()
        layers = FastLayers(from_tensors(self.heads(), run.settings), run.settings, run.hardware)
        return lambda sample: layers.score(read(sample), self.propose.read_top(sample))
