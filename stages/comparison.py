"""Scores that can be set side by side: of finished runs, or of a sweep's points."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from rcnn.analysis.bootstrap import Comparable
from rcnn.errors import RcnnError
from rcnn.results import ClassResults, read_folder
from stages.changes import as_typed
from stages.files import fingerprint, read_notes
from stages.run import Run

SHOWN = (
    *("map", "ap", "interval", "images", "objects"),
    *("near_duplicates", "unlabelled", "unscored", "skipped"),
)


class Standing(NamedTuple):
    metrics: dict[str, Any]
    resampled: Comparable
    test: str  # a hash of the images, their labels and the rule that scored them

    def against(self, first: "Standing") -> dict[str, Any]:
        """Its figures, and its difference from `first` if both took the same test."""
        figures = {key: self.metrics[key] for key in SHOWN}
        if self is first or self.test != first.test:
            return figures | {"difference": None, "difference_interval": None, "beyond_noise": None}
        difference, paired, is_beyond = self.resampled.against(first.resampled)
        return figures | {
            "difference": difference,
            "difference_interval": paired,
            "beyond_noise": is_beyond,
        }


def standing(run: Run, results: Mapping[str, ClassResults]) -> Standing:
    data, rule = run.data, run.settings.evaluate
    resampled = Comparable.of(data.truth, results, rule)
    if (metrics := resampled.own.metrics)["map"] is None:
        raise RcnnError(
            f"{run.selection.test_split!r} has no labelled objects, so there is no mAP to compare."
        )
    contents = [(data.image_digests[s], data.label_digests[s]) for s in data.test_by_id]
    test = fingerprint(contents, rule.metric, rule.overlap)
    return Standing(metrics | data.about_test, resampled, test)


def finished(run: Run) -> tuple[Standing, dict[str, Any]]:
    """From the run's own files, with the settings that made them. The cache is not needed."""
    again = f"Run `rcnn evaluate --out {run.out}` first."
    if not (stored := read_notes(run.out / "metrics.json")):
        raise RcnnError(f"{run.out} has no scores yet. {again}")
    run.data.insist_sound()
    found = standing(run, read_folder(run.out / "results", run.selection.test_split))
    if stored["map"] is None or not np.isclose(found.metrics["map"], stored["map"]):
        raise RcnnError(
            f"The labels or settings of {run.out} have changed since it was scored. {again}"
        )

    settings, sources, pending = run.chosen_settings.in_force(), run.directory.sources, ["evaluate"]
    now = run.settings.flat()
    while pending:
        then = sources.get(name := pending.pop(), {})
        older = {"maps.int8": False} if name == "extract" else {}  # a record of 0.2.0 lacks it
        pending += then.get("needs", [])
        for key, value in (older | then.get("settings", {})).items():
            if key in settings and as_typed(value) != as_typed(now[key]):  # its recipe was edited
                settings[key] = value
    return found, settings
