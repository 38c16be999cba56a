"""`evaluate` for detections: AP, and ILSVRC's submission file."""

from __future__ import annotations

from functools import cached_property
from pathlib import Path
from typing import Any

from stages.cache import Slot
from stages.detect import Detect
from stages.evaluate import Evaluate
from stages.files import fingerprint
from stages.run import Run
from stages.run_directory import Output

SUBMISSION = "submission.txt"


class EvaluateBoxes(Evaluate):
    def __init__(self, run: Run, detect: Detect) -> None:
        super().__init__(run, detect, detect.about, detect.propose)
        self.detect = detect

    def settings(self) -> dict[str, Any]:
        return self.section("evaluate", "allow_trained")

    def files(self) -> dict[str, str]:
        return self.run.data.label_files(self.run.data.test)

    def slots(self) -> list[Slot]:
        run, detect = self.run, self.detect
        slot = self.shelf("metrics", ".json", self.settings()).slot(
            detect.made_from(),
            self.heading_digest,
            fingerprint(detect.files(), run.classes, run.settings.detect.mean_candidates),
            *(run.data.label_digests[sample] for sample in run.data.test),
        )
        return [slot]

    def metrics(self) -> dict[str, Any]:
        from rcnn.analysis.bootstrap import score_with_interval

        truth, rule = self.run.data.truth, self.run.settings.evaluate
        return score_with_interval(truth, self.detect.results, rule).metrics

    def outputs(self) -> list[Output]:
        if self.run.settings.evaluate.metric != "ilsvrc":
            return super().outputs()

        def write(path: Path) -> None:
            from rcnn.submission import Numbering, write_submission

            write_submission(path, self.detect.results, Numbering(*self._numbering))

        about = fingerprint(self.detect.about, self._numbering)
        return [*super().outputs(), Output(SUBMISSION, about, self.detect.made_from, write)]

    @cached_property
    def _numbering(self) -> tuple[dict[str, int], dict[str, int]]:
        run = self.run
        split = run.chosen_splits[1] or run.selection.test_split
        return run.datasets[0].numbering(split, run.settings.data.rename | run.data.renamed)
