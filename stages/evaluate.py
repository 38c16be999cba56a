"""`evaluate`: AP from the result files, ours or anybody's."""

import json
from pathlib import Path
from typing import Any

from rcnn import settings
from rcnn.dataset.sample import Sample
from rcnn.errors import RcnnError
from stages.cache import Slot
from stages.detect import Detect
from stages.files import fingerprint
from stages.run import Run
from stages.stage import Output, Stage


def score_folder(
    folder: Path, split: str, samples: list[Sample], rule: settings.Evaluate
) -> dict[str, Any]:
    from rcnn.results import read_results, result_files
    from rcnn.scoring import score

    results = {name: read_results(path) for name, path in result_files(folder, split).items()}
    metrics = score({sample.id: sample.labels for sample in samples}, results, rule)
    without_file = [name for name in metrics["ap"] if name not in results]
    return metrics | {"split": split, "images": len(samples), "without_results": without_file}


class Evaluate(Stage):
    name = "evaluate"
    version = 1

    def __init__(self, run: Run, detect: Detect) -> None:
        super().__init__(run, detect)
        self.detect = detect

    def settings(self) -> dict[str, Any]:
        return self.section("evaluate", "allow_trained")

    def files(self) -> dict[str, str]:
        return self.run.label_files(self.run.test)

    def prepare(self) -> None:
        run = self.run
        seen = sorted(sample.id for sample in set(run.train) & set(run.test))
        if seen and not run.settings.evaluate.allow_trained:
            raise RcnnError(
                f"{len(seen)} images, such as {seen[0]!r}, are in both {run.train_split!r} and "
                f"{run.test_split!r}, which would inflate the scores. Choose splits that are apart, "
                "or insist with --set evaluate.allow_trained=true."
            )

    def tally(self) -> tuple[int, int]:
        return int(not self._slot().digest), 1

    def compute(self) -> None:
        run = self.run
        metrics = score_folder(run.out / "results", run.test_split, run.test, run.settings.evaluate)
        self._slot().write_json(metrics)

    def report(self) -> dict[str, Any]:
        return self._slot().read_json()

    def outputs(self) -> list[Output]:
        def write(path: Path) -> None:
            path.write_text(json.dumps(self.report(), indent=2) + "\n")

        about = fingerprint(self.detect.about, self.sources)
        return [Output("metrics.json", about, lambda: str(self._slot().digest), write)]

    def _slot(self) -> Slot:
        run, detect = self.run, self.detect
        return self.shelf("metrics", ".json", self.settings()).slot(
            detect.made_from(),
            fingerprint(detect.files(), detect.svm.classes, run.settings.detect.mean_candidates),
            *(run.label_digests[sample] for sample in run.test),
        )
