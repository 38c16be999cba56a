"""Gathering the detections into result files, and the weights into a model folder."""

from collections.abc import Callable
from pathlib import Path

from rcnn.data.sample import Sample
from rcnn.evaluation.result_files import NO_RESULTS, ClassResults, split_results, write_results
from rcnn.inference.model import save_model
from rcnn.inference.model_folder import find_rpn_model
from rcnn.modeling.postprocessing import Candidates
from stages.detect.detections import read_tensors
from stages.detect.steps import ModelFolder, ResultFiles
from stages.engine.context import Context, loaded_once


def by_class(
    files: ResultFiles, context: Context, found: Callable[[Sample], Candidates]
) -> dict[str, ClassResults]:
    """Gather what is `found` in each test image. A class that was not trained has no results."""
    data = context.data
    images = ((sample.id, found(sample)) for sample in data.test)
    results = split_results(images, data.classes, files.settings.detect.mean_candidates)
    results |= {name: NO_RESULTS for name in data.names_in(data.test) if name not in results}
    return {name: each.as_written() for name, each in results.items()}


@loaded_once
def read_results(files: ResultFiles, context: Context) -> dict[str, ClassResults]:
    """Return the detections by class, rounded as in the result files."""

    def found(sample: Sample) -> Candidates:
        return Candidates(**context.slot(files.detections, sample).read_arrays())

    return by_class(files, context, found)


def write_result_files(files: ResultFiles, context: Context, folder: Path) -> None:
    write_results(folder, context.data.selection.test_split, read_results(files, context))


def write_model(model: ModelFolder, context: Context, folder: Path) -> None:
    data, tensors = context.data, read_tensors(model.heads, context)
    save_model(
        folder,
        [each.slot(context).path for each in model.backbones],
        data.classes,
        {name: each for name, each in tensors.items() if not name.startswith(model.leave_out)},
        model.all_settings,
        [data.survey.valid[sample].image_digest for sample in data.train],
        model.borrowed_rpn and find_rpn_model(model.borrowed_rpn),
    )
