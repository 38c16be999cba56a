"""`train-svm`: one linear SVM per class."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from stages.subsets import drawn
from stages.train_linear import TrainLinear

if TYPE_CHECKING:
    from rcnn.features.regions import Linear
    from rcnn.training import Job, Opener


class TrainSvm(TrainLinear):
    name = "train-svm"
    version = 4
    head = "svms"

    def settings(self) -> dict[str, Any]:
        layer = {"features.layer": self.run.settings.features.layer}
        return self.section("svm") | layer | self.regions.reading()

    def steps(self) -> int:
        return len(self.run.data.train) + len(self._mined()) * self.run.settings.svm.passes

    def train(self, images: list[Opener], job: Job) -> tuple[dict[str, Linear], list[Any]]:
        from rcnn.svm.mining import train_svms

        run, settings = self.run, self.run.settings
        layers, classes = settings.features.layer, len(run.classes)
        trained = train_svms(images, classes, layers, settings.svm, job, self._mined())
        for name, report in zip(self.run.classes, trained.reports, strict=True):
            if "objective" not in report:
                lack = "negatives" if report["positives"] else "positives"
                run.console.say(f"Warning: {name!r} has no {lack}, so it will never be detected.")
        folds = {f"fold{fold}": svms for fold, svms in enumerate(trained.held_out)}
        return {"svms": trained.svms, **folds}, trained.reports

    def _mined(self) -> list[int]:
        return drawn(self.run.data.complete_numbers, self.run.settings.svm.mining_images)
