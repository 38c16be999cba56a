"""`evaluate` for detections: AP from our results or anybody's, and ILSVRC's submission file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rcnn.dataset import Dataset
from rcnn.dataset.classes import class_renaming
from rcnn.settings import Settings
from stages.cache import Slot
from stages.detect import Detect
from stages.evaluate import Evaluate
from stages.files import fingerprint
from stages.run import Run
from stages.run_directory import Output
from stages.selection import short_name

if TYPE_CHECKING:
    from rcnn.dataset.labels import Labels
    from rcnn.results import ClassResults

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
        return _score(self.detect.results, self.run.data.truth, self.run.settings)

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
        ids, classes = [s.id for s in run.selection.test], run.data.classes(run.data.samples)
        return _numbering(run.datasets[0], ids, classes, run.data.renamed)


def score_foreign_results(
    path: Path, dataset: Dataset, split: str | None, settings: Settings
) -> dict[str, Any]:
    """A folder of result files, or a submission file.

    No image is needed, so every listed one counts, labelled or not.
    """
    from rcnn.results import read_folder
    from rcnn.submission import Numbering, read_submission

    split = split or dataset.splits.defaults()[1]
    dataset.split(split)  # refuses ids that it does not know
    truth = {sample.id: sample.labels for sample in dataset.splits.get(split)}
    renamed = class_renaming((n for labels in truth.values() for n in labels.names), settings.data)
    truth = {image_id: labels.renamed(renamed) for image_id, labels in truth.items()}
    if path.is_file():
        classes = sorted({name for labels in truth.values() for name in labels.names})
        final = {wnid: renamed.get(name, name) for wnid, name in dataset.devkit.names.items()}
        results = read_submission(
            path, Numbering(*_numbering(dataset, list(truth), classes, final))
        )
    else:
        results = read_folder(path, short_name(split))
    return _score(results, truth, settings) | {"split": short_name(split), "images": len(truth)}


def _score(
    results: dict[str, ClassResults], truth: dict[str, Labels], settings: Settings
) -> dict[str, Any]:
    from rcnn.scoring import score

    metrics = score(truth, results, settings.evaluate)
    return metrics | {"without_results": [name for name in metrics["ap"] if name not in results]}


def _numbering(
    dataset: Dataset, ids: Sequence[str], classes: Sequence[str], final: Mapping[str, str]
) -> tuple[dict[str, int], dict[str, int]]:
    """The devkit's numbers for images and classes. Without them, places from 1."""
    images = {image_id: place for place, image_id in enumerate(ids, 1)}
    for listed in map(dataset.devkit.image_numbers, ("val", "test")):
        if all(image_id.rpartition("/")[2] in listed for image_id in ids):
            images = {image_id: listed[image_id.rpartition("/")[2]] for image_id in ids}
    official = {final.get(w, w): number for w, number in dataset.devkit.class_numbers.items()}
    return images, official or {name: place for place, name in enumerate(classes, 1)}
