"""`report`: one HTML page on how the run did and what it cost."""

from __future__ import annotations

import shutil
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rcnn.settings import names_a_file
from stages.cache import Slot
from stages.changes import as_typed
from stages.evaluate import Evaluate
from stages.files import fingerprint
from stages.run_directory import Output
from stages.stage import SingleStage

if TYPE_CHECKING:
    from rcnn.report.html import About


class Report(SingleStage):
    name = "report"
    version = 2

    def __init__(self, evaluate: Evaluate) -> None:
        super().__init__(evaluate.run, evaluate)
        self.evaluate = evaluate

    def page(self) -> str:
        raise NotImplementedError

    def settings(self) -> dict[str, Any]:
        return self.section("report")

    def files(self) -> dict[str, str]:
        run = self.run
        names = [dataset.root.name for dataset in run.datasets], run.selection.train_split
        return {"its heading": fingerprint(names, run.recipe, self._shown_settings)}

    def slots(self) -> list[Slot]:
        shelf = self.shelf("reports", ".html", self.settings())
        return [shelf.slot(self._about, self.evaluate.slots()[0].digest)]

    def compute(self) -> None:
        with self.slots()[0].writing() as path:
            path.write_text(self.page(), "utf-8", "replace")

    def outputs(self) -> list[Output]:
        def write(path: Path) -> None:
            shutil.copyfile(self.slots()[0].path, path)

        return [Output("report.html", self._about, self.made_from, write)]

    def heading(self) -> About:
        from rcnn.report.html import About

        run, costs = self.run, []
        for stage in self.evaluate.with_earlier():
            timing = run.directory.timings.get(stage.name, {})
            stored = sum(shelf.bytes_asked_for() for shelf in stage.shelves)
            costs.append(
                {"name": stage.name, "bytes": stored}
                | (timing if timing.get("lineage") == stage.lineage else {})
            )
        return About(
            [dataset.root.name for dataset in run.datasets],
            run.recipe,
            run.selection.train_split,
            len(run.data.train),
            run.selection.test_split,
            run.data.test_by_id,
            self._shown_settings,
            costs,
            self.evaluate.report(),
        )

    @cached_property
    def _shown_settings(self) -> dict[str, str]:
        in_force = self.run.chosen_settings.in_force().items()
        return {k: Path(v).name if names_a_file(k, v) else as_typed(v) for k, v in in_force}

    @cached_property
    def _about(self) -> str:
        return fingerprint(self.evaluate.about, self.sources)
