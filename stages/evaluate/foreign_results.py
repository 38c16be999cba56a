"""`evaluate --results`: scoring anybody's detections, with no run."""

from pathlib import Path
from typing import Any

from rcnn.data.classes import class_renaming
from rcnn.data.coco_ids import CocoIds
from rcnn.data.dataset import Dataset
from rcnn.evaluation.coco_results import read_coco_results
from rcnn.evaluation.metrics import all_metrics
from rcnn.evaluation.result_files import NO_RESULTS, read_folder
from rcnn.evaluation.submission import Numbering, read_submission
from rcnn.settings import Settings
from stages.data.selection import short_name


def score_foreign_results(
    path: Path, dataset: Dataset, split: str | None, settings: Settings
) -> dict[str, Any]:
    """Score VOC's folder of result files, COCO's results file or ILSVRC's submission file.

    No image is decoded. Images without labels are left out and counted, as they are in a run.
    """
    split = split or dataset.splits.defaults()[1]
    dataset.split(split)  # This refuses a list with unknown ids.
    members = sorted(dataset.splits.get(split), key=lambda s: s.id)  # A run resamples them so too.
    is_all_used = settings.data.background is True or not any(s.annotation_path for s in members)
    truth = {s.id: s.labels for s in members if s.annotation_path or is_all_used}
    unlabelled = {sample.id for sample in members} - truth.keys()
    renamed = class_renaming((n for labels in truth.values() for n in labels.names), settings.data)
    truth = {image_id: labels.renamed(renamed) for image_id, labels in truth.items()}
    heading = {"split": short_name(split), "images": len(truth), "unlabelled": len(unlabelled)}
    is_coco, final = path.suffix.lower() == ".json", settings.data.rename | renamed
    scored = [sample for sample in members if sample.id in truth]
    is_unnumbered = is_coco and not any(sample.class_numbers for sample in scored)
    ids = CocoIds.of(scored, dataset.class_names if is_unnumbered else [], {})
    if is_coco:
        results, heading["other_images"] = read_coco_results(path, ids, dataset.images, final)
        names = {name for labels in truth.values() for name in labels.names}
        results = dict.fromkeys(sorted(names), NO_RESULTS) | results
    elif path.is_file():
        numbering = dataset.numbering(split, final)
        results, heading["other_images"] = read_submission(path, Numbering(*numbering))
    else:
        results = read_folder(path, short_name(split))
    results = {name: found.without(unlabelled) for name, found in results.items()}
    return all_metrics(truth, results, settings.evaluate, ids) | heading
