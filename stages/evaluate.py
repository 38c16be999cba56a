"""`evaluate`: scoring the test split, which must not have been trained on."""

from __future__ import annotations

import json
from functools import cached_property
from pathlib import Path
from typing import Any

from rcnn.errors import RcnnError
from stages.files import fingerprint
from stages.propose import Propose
from stages.run import Run
from stages.run_directory import Output
from stages.stage import SingleStage, Stage


class Evaluate(SingleStage):
    name = "evaluate"
    version = 2

    def __init__(
        self, run: Run, predicting: Stage, about_predictions: str, propose: Propose
    ) -> None:
        super().__init__(run, predicting)
        self._about_predictions, self._propose = about_predictions, propose

    def metrics(self) -> dict[str, Any]:
        raise NotImplementedError

    def prepare(self) -> None:
        run = self.run
        elsewhere = self._propose.trained_on()
        seen = sorted(sample.id for sample in run.data.seen_in_training(elsewhere))
        if seen and not run.settings.evaluate.allow_trained:
            whose = " by this run or by the model in propose.file" if elsewhere else ""
            raise RcnnError(
                f"{len(seen)} images of {run.selection.test_split!r}, such as {seen[0]!r}, are "
                f"trained on too{whose}, under that name or another, which would inflate the "
                "scores. Take them out, or insist with --set evaluate.allow_trained=true."
            )

    def compute(self) -> None:
        self.slots()[0].write_json(self.metrics() | self.run.data.about_test)

    def report(self) -> dict[str, Any]:
        return self.slots()[0].read_json()

    def outputs(self) -> list[Output]:
        def write(path: Path) -> None:
            path.write_text(json.dumps(self.report(), indent=2) + "\n")

        return [Output("metrics.json", self.about, self.made_from, write)]

    @cached_property
    def about(self) -> str:
        return fingerprint(self._about_predictions, self.sources, self.heading_digest)

    @cached_property
    def heading_digest(self) -> str:
        return fingerprint(self.run.data.about_test)
