"""`report` for a detector: where it fails."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

from rcnn.settings import Detect
from stages.evaluate_boxes import EvaluateBoxes
from stages.files import fingerprint
from stages.learner import Learner
from stages.report import Report
from stages.train_svm import TrainSvm

if TYPE_CHECKING:
    from rcnn.analysis.diagnosis import Diagnosis
    from rcnn.report.boxes import Training
    from rcnn.results import ClassResults


class ReportBoxes(Report):
    evaluate: EvaluateBoxes

    def files(self) -> dict[str, str]:
        sound = self.run.data.survey.sound
        # The whole files, because no other stage reads their truncation flags.
        flags = [sound[sample].annotation_digest for sample in self.run.data.test]
        return {"a test annotation": fingerprint(flags)} | super().files()

    def page(self) -> str:
        from rcnn.report.boxes import page

        run, detect = self.run, self.evaluate.detect
        regresses = run.settings.is_fast or run.settings.bbox.enabled
        before = (
            self._diagnosis(detect.results_with(run.settings.detect, regressed=False))
            if regresses
            else None
        )
        has_galleries = run.settings.report.pictures and self.evaluate.report()["ap"]
        negatives = detect.hard_negatives() if has_galleries else {}
        parts = self.heading(), self._training(), self._diagnosis(detect.results), before, negatives
        return page(*parts, run.data.read, run.hardware.workers, self._map_with)

    def _map_with(self, rules: Detect) -> float:
        from rcnn.scoring import score

        results = self.evaluate.detect.results_with(rules)
        return score(self.run.data.truth, results, self.run.settings.evaluate)["map"]

    def release(self) -> None:
        self.evaluate.detect.release()

    def _diagnosis(self, results: dict[str, ClassResults]) -> Diagnosis:
        from rcnn.analysis.diagnosis import Diagnosis

        data = self.run.data
        truncated = ([each.truncated for each in s.annotation().objects] for s in data.test_by_id)
        proposals = map(self.evaluate.detect.propose.read, data.test_by_id)
        return Diagnosis(data.truth, results, truncated, proposals, self.run.settings)

    def _training(self) -> Training:
        from rcnn.report.boxes import Training

        run, stages = self.run, self.evaluate.with_earlier()
        mined = (stage.details().values() for stage in stages if isinstance(stage, TrainSvm))
        return Training(
            Counter(name for sample in run.data.train for name in run.data.facts(sample).names),
            run.detail,
            {stage.name: stage.log() for stage in stages if isinstance(stage, Learner)},
            [each["fits"] for classes in mined for each in classes if "fits" in each],
        )
