"""`report`: one HTML page on where the detector fails."""

from __future__ import annotations

import shutil
from collections import Counter
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rcnn.settings import names_a_file
from stages.cache import Slot
from stages.changes import as_typed
from stages.evaluate import Evaluate
from stages.files import fingerprint
from stages.learner import Learner
from stages.run import Run
from stages.run_directory import Output
from stages.stage import Stage
from stages.train_svm import TrainSvm

if TYPE_CHECKING:
    from rcnn.analysis.diagnosis import Diagnosis
    from rcnn.report.page import About
    from rcnn.results import ClassResults


class Report(Stage):
    name = "report"
    version = 1

    def __init__(self, run: Run, evaluate: Evaluate) -> None:
        super().__init__(run, evaluate)
        self.evaluate, self.detect = evaluate, evaluate.detect

    def settings(self) -> dict[str, Any]:
        return self.section("report")

    def files(self) -> dict[str, str]:
        run = self.run
        sound = run.data.survey.sound
        # The whole files, because no other stage reads their truncation flags.
        flags = [sound[sample].annotation_digest for sample in run.data.test]
        names = [dataset.root.name for dataset in run.datasets], run.selection.train_split
        return {
            "a test annotation": fingerprint(flags),
            "its heading": fingerprint(names, run.recipe, self._shown_settings),
        }

    def tally(self) -> tuple[int, int]:
        return int(not self._slot().digest), 1

    def compute(self) -> None:
        from rcnn.report.page import page

        run, detect = self.run, self.detect
        regresses = run.settings.is_fast or run.settings.bbox.enabled
        before = self._diagnosis(detect.results_without_regression()) if regresses else None
        has_galleries = run.settings.report.pictures and self.evaluate.report()["ap"]
        negatives = detect.hard_negatives() if has_galleries else {}
        parts = self._heading(), self._diagnosis(detect.results), before, negatives
        with self._slot().writing() as path:
            path.write_text(page(*parts, run.data.read, run.hardware.workers), "utf-8", "replace")

    def release(self) -> None:
        self.detect.release()

    def outputs(self) -> list[Output]:
        def write(path: Path) -> None:
            shutil.copyfile(self._slot().path, path)

        return [Output("report.html", self._about, lambda: str(self._slot().digest), write)]

    def _diagnosis(self, results: dict[str, ClassResults]) -> Diagnosis:
        from rcnn.analysis.diagnosis import Diagnosis

        data = self.run.data
        truncated = ([each.truncated for each in s.annotation().objects] for s in data.test_by_id)
        proposals = map(self.detect.propose.read, data.test_by_id)
        return Diagnosis(data.truth, results, truncated, proposals, self.run.settings)

    def _heading(self) -> About:
        from rcnn.report.page import About

        run, stages = self.run, self.evaluate.with_earlier()
        costs = []
        for stage in stages:
            timing = run.directory.timings.get(stage.name, {})
            stored = sum(shelf.bytes_asked_for() for shelf in stage.shelves)
            costs.append(
                {"name": stage.name, "bytes": stored}
                | (timing if timing.get("lineage") == stage.lineage else {})
            )
        mined = (stage.details().values() for stage in stages if isinstance(stage, TrainSvm))
        return About(
            [dataset.root.name for dataset in run.datasets],
            run.recipe,
            run.selection.train_split,
            len(run.data.train),
            run.selection.test_split,
            run.data.test_by_id,
            Counter(name for sample in run.data.train for name in run.data.facts(sample).names),
            run.detail,
            self._shown_settings,
            costs,
            {stage.name: stage.log() for stage in stages if isinstance(stage, Learner)},
            [each["fits"] for classes in mined for each in classes if "fits" in each],
        )

    @cached_property
    def _shown_settings(self) -> dict[str, str]:
        in_force = self.run.chosen_settings.in_force().items()
        return {k: Path(v).name if names_a_file(k, v) else as_typed(v) for k, v in in_force}

    @cached_property
    def _about(self) -> str:
        return fingerprint(self.evaluate.about, self.sources)

    def _slot(self) -> Slot:
        return self.shelf("reports", ".html", self.settings()).slot(
            self._about, self.evaluate.slot().digest
        )
