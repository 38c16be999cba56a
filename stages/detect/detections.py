"""Scoring regions by linear heads, and NMS after any head. Neither needs torch."""

from collections.abc import Iterable
from itertools import count, takewhile

from rcnn.arrays import Array
from rcnn.data.labels import Labels
from rcnn.data.sample import Sample
from rcnn.modeling.linear_head import LinearHead, named_tensors
from rcnn.modeling.postprocessing import (
    Candidates,
    Scored,
    Sigmoids,
    per_class_nms,
    with_margins,
    with_probabilities,
)
from rcnn.modeling.svd import truncated
from rcnn.runtime.parallel import thread_map
from rcnn.training.calibration import SOFTMAX_PRIOR, SVM_PRIOR, TWO_STREAM_PRIOR, calibrate
from stages.cache.store import arrays_bytes
from stages.detect.steps import (
    Calibration,
    ImageDetections,
    LinearScores,
    Scores,
    TruncatedSvd,
    TwoStreamScores,
)
from stages.engine.context import Context
from stages.engine.records import Step, Worker


def read_tensors(steps: Iterable[Step], context: Context) -> dict[str, Array]:
    """Merge the tensors that those steps have stored."""
    return {k: v for step in steps for k, v in context.slot(step).read_arrays().items()}


def read_scored(step: Scores, context: Context, sample: Sample) -> Scored:
    return Scored(**context.slot(step, sample).read_arrays())


def linear_worker(step: LinearScores, context: Context) -> Worker:
    """Score with the final head, or a held-out image with its own fold's."""
    read, tensors = step.regions.reader(context), read_tensors(step.head, context)
    folds = takewhile(lambda name: f"{name}.bias" in tensors, (f"fold{n}" for n in count()))
    heads = [LinearHead.from_tensors(tensors, svms) for svms in (folds if step.place else ["svms"])]

    def work(sample: Sample) -> bytes:
        head = heads[context.data.train_numbers[sample] % len(heads) if step.place else 0]
        with read(sample) as (proposals, features, image_hw):
            return arrays_bytes(head.score(proposals, features, image_hw, step.settings)._asdict())

    return work


def nms_worker(step: ImageDetections, context: Context) -> Worker:
    sigmoids = Sigmoids.from_tensors(read_tensors(filter(None, [step.calibration]), context))

    def work(sample: Sample) -> bytes:
        found = per_class_nms(read_scored(step.scores, context, sample), step.settings.detect)
        return arrays_bytes(
            with_probabilities(found, step.settings.head.method, sigmoids)._asdict()
        )

    return work


def factorise(step: TruncatedSvd, context: Context) -> list[bytes]:
    return [arrays_bytes(truncated(read_tensors([step.layers], context), step.settings.detect.svd))]


def fit_sigmoids(step: Calibration, context: Context) -> list[bytes]:
    method = step.settings.head.method

    def detections_and_labels(sample: Sample) -> tuple[Candidates, Labels]:
        found = per_class_nms(read_scored(step.scores, context, sample), step.settings.detect)
        return with_margins(found, method), context.data.labels(sample)

    if samples := context.keys.images(step):
        count = f"{len(samples):,} held-out training image" + "s" * (len(samples) > 1)
        context.console.say(f"detect: calibrating the scores on {count}")
    else:
        context.console.say(
            "detect: no training image could be held out, so the scores get a typical calibration. "
            "Label more scenes to make them reliable."
        )
    images = thread_map(detections_and_labels, samples, context.hardware.workers)
    softmax_prior = TWO_STREAM_PRIOR if isinstance(step.scores, TwoStreamScores) else SOFTMAX_PRIOR
    prior = SVM_PRIOR if method == "svm" else softmax_prior
    return [arrays_bytes(named_tensors(sigmoids=calibrate(images, context.data.classes, prior)))]
