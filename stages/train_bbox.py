"""`train-bbox`: one box regressor per class."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from stages.trainer import Trainer

if TYPE_CHECKING:
    from rcnn.features.regions import Linear
    from rcnn.training import Opener


class TrainBbox(Trainer):
    name = "train-bbox"
    version = 1
    head = "regressors"

    def settings(self) -> dict[str, Any]:
        layer = {"features.box_layer": self.run.settings.features.box_layer}
        return self.section("bbox") | layer | self.extract.reading()

    def train(self, images: list[Opener]) -> tuple[dict[str, Linear], list[Any]]:
        run, bbox, classes = self.run, self.run.settings.bbox, len(self.classes)
        if not bbox.enabled:
            return {}, [{"pairs": 0}] * classes
        from rcnn.regression import train_regressors

        layers, workers = run.settings.features.box_layer, run.hardware.workers
        with run.console.progress(self.name, len(images) + classes) as advance:
            regressors, pairs = train_regressors(images, classes, layers, bbox, workers, advance)
        return {"regressors": regressors}, [{"pairs": count} for count in pairs]
