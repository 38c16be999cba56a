"""`evaluate`: AP from the result files, ours or anybody's."""

from __future__ import annotations

import json
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rcnn.dataset import Dataset
from rcnn.dataset.classes import class_renaming
from rcnn.errors import RcnnError
from rcnn.settings import Settings
from stages.cache import Slot
from stages.detect import Detect
from stages.files import fingerprint
from stages.run import Run
from stages.run_directory import Output
from stages.selection import short_name
from stages.stage import Stage

if TYPE_CHECKING:
    from rcnn.dataset.labels import Labels
    from rcnn.results import ClassResults


def _score(
    results: dict[str, ClassResults], split: str, truth: dict[str, Labels], settings: Settings
) -> dict[str, Any]:
    from rcnn.scoring import score

    metrics = score(truth, results, settings.evaluate)
    without_file = [name for name in metrics["ap"] if name not in results]
    return metrics | {"split": split, "images": len(truth), "without_results": without_file}


def score_foreign_results(
    folder: Path, dataset: Dataset, split: str | None, settings: Settings
) -> dict[str, Any]:
    """Anybody's result files. No image is needed, so every listed one counts, labelled or not."""
    from rcnn.results import read_folder

    split = split or dataset.splits.defaults()[1]
    dataset.split(split)  # refuses ids that it does not know
    truth = {sample.id: sample.labels for sample in dataset.splits.get(split)}
    renamed = class_renaming((n for labels in truth.values() for n in labels.names), settings.data)
    for labels in truth.values():
        labels.names[:] = [renamed.get(name, name) for name in labels.names]
    return _score(read_folder(folder, short_name(split)), short_name(split), truth, settings)


class Evaluate(Stage):
    name = "evaluate"
    version = 1

    def __init__(self, run: Run, detect: Detect) -> None:
        super().__init__(run, detect)
        self.detect = detect

    def settings(self) -> dict[str, Any]:
        return self.section("evaluate", "allow_trained")

    def files(self) -> dict[str, str]:
        return self.run.data.label_files(self.run.data.test)

    def prepare(self) -> None:
        run = self.run
        elsewhere = self.detect.propose.trained_on()
        seen = sorted(sample.id for sample in run.data.seen_in_training(elsewhere))
        if seen and not run.settings.evaluate.allow_trained:
            whose = " by this run or by the model in propose.file" if elsewhere else ""
            raise RcnnError(
                f"{len(seen)} images of {run.selection.test_split!r}, such as {seen[0]!r}, are "
                f"trained on too{whose}, under that name or another, which would inflate the "
                "scores. Take them out, or insist with --set evaluate.allow_trained=true."
            )

    def tally(self) -> tuple[int, int]:
        return int(not self.slot().digest), 1

    def compute(self) -> None:
        run = self.run
        metrics = _score(
            self.detect.results, run.selection.test_split, run.data.truth, run.settings
        )
        self.slot().write_json(metrics | {"skipped": run.data.skipped})

    def report(self) -> dict[str, Any]:
        return self.slot().read_json()

    def outputs(self) -> list[Output]:
        def write(path: Path) -> None:
            path.write_text(json.dumps(self.report(), indent=2) + "\n")

        return [Output("metrics.json", self.about, lambda: str(self.slot().digest), write)]

    @cached_property
    def about(self) -> str:
        return fingerprint(self.detect.about, self.sources, self.run.data.skipped)

    def slot(self) -> Slot:
        run, detect = self.run, self.detect
        return self.shelf("metrics", ".json", self.settings()).slot(
            detect.made_from(),
            fingerprint(run.data.skipped),
            fingerprint(detect.files(), run.classes, run.settings.detect.mean_candidates),
            *(run.data.label_digests[sample] for sample in run.data.test),
        )
