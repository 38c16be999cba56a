"""`train-svm`: one linear SVM per class."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from stages.trainer import Trainer

if TYPE_CHECKING:
    from rcnn.features.regions import Linear
    from rcnn.training import Opener


class TrainSvm(Trainer):
    name = "train-svm"
    version = 1
    head = "svms"

    def settings(self) -> dict[str, Any]:
        return self.section("svm") | {"features.layer": self.run.settings.features.layer}

    def train(self, images: list[Opener]) -> tuple[Linear, list[Any]]:
        from rcnn.svm.mining import train_svms

        run, svm = self.run, self.run.settings.svm
        layers, workers = run.settings.features.layer, run.hardware.workers
        with run.console.progress(self.name, len(images) * (svm.passes + 1)) as advance:
            svms, reports = train_svms(images, len(self.classes), layers, svm, workers, advance)
        for name, report in zip(self.classes, reports, strict=True):
            if "objective" not in report:
                lack = "negatives" if report["positives"] else "positives"
                run.console.say(f"Warning: {name!r} has no {lack}, so it will never be detected.")
        return svms, reports
