"""`train-bbox`: one box regressor per class."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from stages.train_linear import TrainLinear

if TYPE_CHECKING:
    from rcnn.features.regions import Linear
    from rcnn.training import Job, Opener


class TrainBbox(TrainLinear):
    name = "train-bbox"
    version = 3
    head = "regressors"

    def settings(self) -> dict[str, Any]:
        layer = {"features.box_layer": self.run.settings.features.box_layer}
        return self.section("bbox") | layer | self.regions.reading()

    def steps(self) -> int:
        return len(self.run.data.complete_numbers) + len(self.run.classes)

    def train(self, images: list[Opener], job: Job) -> tuple[dict[str, Linear], list[Any]]:
        settings, classes = self.run.settings, len(self.run.classes)
        if not settings.bbox.enabled:
            return {}, [{"pairs": 0}] * classes
        from rcnn.regression import train_regressors

        complete = [images[number] for number in self.run.data.complete_numbers]
        layers = settings.features.box_layer
        regressors, pairs = train_regressors(complete, classes, layers, settings.bbox, job)
        return {"regressors": regressors}, [{"pairs": count} for count in pairs]
