"""How far each stage's result on a device lies from its result on the CPU in fp32."""

import csv
import math
from typing import NamedTuple

import h5py
import numpy as np
from PIL import Image
from safetensors.numpy import load_file

from benchmarks.gpu_check.workloads import run
from rcnn.evaluation.result_files import read_folder
from rcnn.inference.model_folder import BACKBONE, HEADS
from rcnn.ops.boxes import iou

LINEAR_HEADS = {"train-svm": "svms.", "train-bbox": "regressors.", "train-overlap": ""}

# A stage inherits the rounding of those before it, and then samples, mines or ranks by it.
TOLERANCES = {
    "proposals": 0.03,
    "features": 0.1,
    "learning": 0.1,
    "weights": 0.25,
    "detections": 0.05,
    "pixels": 0.1,
}


class Agreement(NamedTuple):
    measure: str
    difference: float
    tolerance: float


def compare(recipe, device, inputs, folder, workload):
    """Run the recipe on both, and give each stage's `Agreement`."""
    # The reference does without int8, as an accelerator does.
    reference = run(recipe, workload, inputs, folder / "cpu", "cpu", "fp32", {"maps.int8": False})
    return agreements(reference, run(recipe, workload, inputs, folder / "device", device))


def agreements(reference, other):
    found = {}
    for stage in reference.summary["stages"]:
        if stage != "evaluate":  # which only counts what the last stage found
            measure = _measure(stage)
            difference = float(measure(stage, reference, other))
            found[stage] = Agreement(measure.__name__, difference, TOLERANCES[measure.__name__])
    return found


def _measure(stage):
    if stage in LINEAR_HEADS:
        return weights
    by_family = {"propose": proposals, "extract": features, "detect": detections, "segment": pixels}
    return (by_family | {"finetune": learning, "train": learning})[stage.partition("-")[0]]


def relative(expected, actual):
    """The length of the error over the length of what is expected."""
    if expected.shape != actual.shape:
        return math.inf
    expected, actual = (np.asarray(each, np.float64).ravel() for each in (expected, actual))
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def proposals(stage, *runs):
    """The difference in how well they cover the training objects: MABO, or for masks the mIoU."""
    reports = (each.summary["reports"][stage]["train"] for each in runs)
    expected, actual = (r["all"]["mabo"] if "all" in r else r["any regions"] for r in reports)
    return abs(actual - expected)


def features(stage, *runs):
    """The worst relative error of a stored layer of an image.

    A file's name follows from the weights, which fine-tuning changes, so the nearest is its twin.
    """
    expected, actual = (_stored_layers(each.cache) for each in runs)
    if not expected or len(expected) != len(actual):
        return math.inf
    return np.max([np.min([relative(one, twin) for twin in actual]) for one in expected])


def _stored_layers(cache):
    layers = []
    for path in cache.rglob("*.h5"):
        with h5py.File(path) as file:
            file.visit((names := []).append)
            stored = (file[name] for name in names if isinstance(file[name], h5py.Dataset))
            for each in stored:
                if each.dtype == np.int8:
                    layers.append(each[()] * each.parent["steps"][()])
                elif each.dtype == np.float16 and each.size:
                    layers.append(each[()])
    return layers


def learning(stage, *runs):
    """The worst relative error of the steps' total losses, and of how far the weights moved.

    At the papers' rates a few steps barely change the losses, so those alone would pass a device
    that learns nothing.
    """

    def totals(finished):
        with open(finished.out / f"{stage}-losses.csv") as file:
            rows = list(csv.DictReader(file))
        names = rows[0].keys() - {"step", "rate"}
        return np.array([sum(float(row[name]) for name in names) for row in rows])

    expected, actual = map(_distances_moved, runs)
    moved = (relative(expected[name], actual[name]) for name in expected if expected[name])
    return max(relative(*map(totals, runs)), *moved)


def _distances_moved(finished):
    """For the backbone, and for the biases of the class scores, which start at zero."""
    start = load_file(finished.settings.features.backbone)
    backbone, heads = (load_file(finished.out / "model" / name) for name in (BACKBONE, HEADS))
    changes = [
        np.linalg.norm(backbone[name] - start[name]) for name in backbone if "running_" not in name
    ]
    biases = heads.keys() & {"head.scores.bias", "softmax.bias"}
    return {"backbone": np.linalg.norm(changes)} | {n: np.linalg.norm(heads[n]) for n in biases}


def weights(stage, *runs):
    """The worst relative error of one of the model's linear heads."""
    expected, actual = (load_file(each.out / "model" / "heads.safetensors") for each in runs)
    names = [n for n in expected if n.startswith(LINEAR_HEADS[stage]) and n.endswith(".weights")]
    return np.max([relative(expected[name], actual[name]) for name in names])


def detections(stage, *runs):
    """The median distance from a detection to the other run's nearest of its class and image.

    The distance is the greater of 1 - IoU and the scores' difference.
    """
    one, other = (read_folder(each.out / "results", "val") for each in runs)
    distances = []
    for name, (ids, scores, boxes) in one.items():
        twin_ids, twin_scores, twin_boxes = other[name]
        apart = np.maximum(1 - iou(boxes, twin_boxes), abs(scores[:, None] - twin_scores))
        same_image = np.array(ids, str)[:, None] == np.array(twin_ids, str)
        distances += [*apart.min(1, where=same_image, initial=1)]
        distances += [*apart.min(0, where=same_image, initial=1)]
    return np.median(distances) if distances else math.inf


def pixels(stage, *runs):
    """The share of the pixels that have another label, among those that are not background."""
    expected, actual = (
        np.stack([Image.open(path) for path in sorted(each.out.glob("segmentation/*.png"))])
        for each in runs
    )
    labelled = (expected > 0) | (actual > 0)
    return (expected != actual)[labelled].mean() if labelled.any() else math.inf
