"""`evaluate --results`: scoring anybody's detections, with no run."""

from pathlib import Path
from typing import Any

from rcnn.analysis.bootstrap import score_with_interval
from rcnn.dataset import Dataset
from rcnn.dataset.classes import class_renaming
from rcnn.results import read_folder
from rcnn.settings import Settings
from rcnn.submission import Numbering, read_submission
from stages.selection import short_name


def score_foreign_results(
    path: Path, dataset: Dataset, split: str | None, settings: Settings
) -> dict[str, Any]:
    """A folder of result files, or a submission file.

    No image is needed, so every listed one counts, labelled or not.
    """
    split = split or dataset.splits.defaults()[1]
    dataset.split(split)  # refuses ids that it does not know
    truth = {sample.id: sample.labels for sample in dataset.splits.get(split)}
    renamed = class_renaming((n for labels in truth.values() for n in labels.names), settings.data)
    truth = {image_id: labels.renamed(renamed) for image_id, labels in truth.items()}
    heading = {"split": short_name(split), "images": len(truth)}
    if path.is_file():
        numbering = dataset.numbering(split, settings.data.rename | renamed)
        results, heading["other_images"] = read_submission(path, Numbering(*numbering))
    else:
        results = read_folder(path, short_name(split))
    return score_with_interval(truth, results, settings.evaluate).metrics | heading
