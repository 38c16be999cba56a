"""The steps and outputs of `detect`. Scores are cached too, so a tweak of NMS runs no model."""

from pathlib import Path
from typing import ClassVar

from rcnn.settings import ARCHITECTURE, Settings
from stages.data.checked import CheckedData
from stages.data.subsets import hashed_subset
from stages.engine.inputs import CLASSES, IDS, LABELS, NO_IMAGES, TEST, ImageSource, Split, fact
from stages.engine.records import Output, Step, deferred, unkeyed
from stages.extract.backbone import Weights
from stages.extract.steps import Maps, Regions
from stages.propose.steps import TopProposals

RANKING = "detect.candidates", "detect.caps_after_nms"
SCORING = *RANKING, "detect.rescore", "detect.min_probability"
NMS = *RANKING, *(f"detect.{key}" for key in ("nms", "soft_nms", "nms_first", "vote", "per_image"))
CALIBRATION_IMAGES = 600  # That is plenty for two numbers a class.
IN_FOLDS = Split(
    lambda d: [d.train[n] for n in hashed_subset(d.complete_numbers, CALIBRATION_IMAGES)]
)
PLACE_IN_TRAINING = ImageSource(lambda data, sample: str(data.train_numbers[sample]))


class LinearScores(Step):
    """An image's `Scored` boxes, from the head of R-CNN or SPPnet.

    With a `place`, a training image is scored by the SVMs of the folds that it is not in.
    """

    settings: Settings
    regions: Regions
    head: list[Step]
    split: Split = TEST
    place: ImageSource | None = None
    reads = *SCORING, "head.method", "features.layer", "features.box_layer", "detect.min_score"
    files, per_image = ("scored.safetensors",), True
    worker = deferred("stages.detect.detections.linear_worker")


class FastRCNNScores(Step):
    """An image's `Scored` boxes, from Fast R-CNN."""

    settings: Settings
    maps: Maps
    proposals: TopProposals
    head: list[Step]
    split: Split = TEST
    runs_rpn: bool = False  # If set, it proposes again, because the objectness counts in a score.
    reads: ClassVar[tuple[str, ...]] = *SCORING, *ARCHITECTURE
    files, per_image, runs_network = ("scored.safetensors",), True, True
    worker = deferred("stages.detect.fast_rcnn.worker")


class TwoStreamScores(FastRCNNScores):
    """The same from two streams."""

    reads = *FastRCNNScores.reads, "rpn.nms", "propose.top"


Scores = LinearScores | FastRCNNScores


class TruncatedSvd(Step):
    """Fast R-CNN's layers, with the hidden ones factorised."""

    settings: Settings
    layers: Step
    reads = ("detect.svd",)
    files = ("svd.safetensors",)
    compute = deferred("stages.detect.detections.factorise")


class Calibration(Step):
    """The sigmoids that give probabilities, from the `scores` of images new to the head."""

    settings: Settings
    scores: Scores
    split: Split
    reads = *NMS, "head.method"
    files, sources, version = ("sigmoids.safetensors",), (LABELS, CLASSES), 2
    compute = deferred("stages.detect.detections.fit_sigmoids")


class ImageDetections(Step):
    """A test image's `Candidates` after NMS, with probabilities for scores."""

    settings: Settings
    scores: Scores
    calibration: Calibration | None
    reads = *NMS, "head.method", "head.calibrate"
    files, per_image, split = ("detections.safetensors",), True, TEST
    worker = deferred("stages.detect.detections.nms_worker")


def _about_results(data: CheckedData) -> object:
    return data.selection.test_split, sorted({*data.names_in(data.test)} - {*data.classes})


class ResultFiles(Output):
    """The test split's detections by class. `read` gives them just as the files have them."""

    settings: Settings
    detections: ImageDetections
    reads = ("detect.mean_candidates",)
    name, split = "results", TEST
    sources = IDS, CLASSES, fact("the test split's name or classes", _about_results)
    read = deferred("stages.detect.outputs.read_results")
    write = deferred("stages.detect.outputs.write_result_files")


class ModelFolder(Output):
    """The `model/` folder. It goes out of date with whatever shapes the `predictions`."""

    settings: Settings
    predictions: Step
    backbones: list[Weights]
    heads: list[Step]
    all_settings: Settings = unkeyed()  # These are stored, whether in force or not.
    leave_out: tuple[str, ...] = unkeyed()  # Tensors whose names begin so are not stored.
    borrowed_rpn: Path | None = unkeyed(default=None)
    reads = "detect.mean_candidates", "detect.svd", "segment.features"
    name, split, sources = "model", NO_IMAGES, (CLASSES,)
    write = deferred("stages.detect.outputs.write_model")
