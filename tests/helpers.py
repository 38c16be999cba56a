"""Small things that several test modules make."""

import io
import zlib
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from PIL import Image

from rcnn.data.labels import Labels
from rcnn.evaluation.bootstrap import resample
from rcnn.evaluation.matching import match_detections
from rcnn.modeling import weights
from rcnn.modeling.features.regions import FeatureTable
from rcnn.ops.boxes import as_boxes
from rcnn.training.region_examples import TrainingImage

NEEDS_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


def seeded_network(name):
    """Random weights, with batch norms that do not fold to nothing."""
    torch.manual_seed(0)
    pretrained = weights.build(weights._qualified(name))
    for module in pretrained.model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            for tensor in (module.weight, module.running_var):
                torch.nn.init.uniform_(tensor, 0.5, 1.5)
            for tensor in (module.bias, module.running_mean):
                torch.nn.init.normal_(tensor, 0, 0.1)
    return pretrained


def saved(pretrained, folder):
    (path := folder / "backbone.safetensors").write_bytes(weights.to_bytes(pretrained))
    return path


def assert_near(actual, expected, share=1e-4):
    actual, expected = (torch.as_tensor(x).float().cpu().flatten() for x in (actual, expected))
    assert actual.dist(expected) < share * expected.norm()


def random_boxes(random, count, extent=100):
    """On whole pixels, so that ties and exact thresholds happen."""
    corner = random.integers(0, extent - 1, (count, 2))
    return as_boxes(np.hstack([corner, random.integers(corner + 1, extent + 1)]))


def labels(*objects):
    """From (name, box) or (name, box, difficult)."""
    difficult = np.array([len(each) > 2 and each[2] for each in objects], bool)
    return Labels(as_boxes([each[1] for each in objects]), [each[0] for each in objects], difficult)


def opener(gt_boxes, gt_classes, proposals, rows):
    """A training image in memory, whose fc7 has `rows` for the objects, then the proposals."""
    gt_boxes = as_boxes(gt_boxes)
    boxes = np.vstack([gt_boxes, as_boxes(proposals)])
    halves = {"fc7": np.asarray(rows, np.float16)}
    classes = np.array(gt_classes, int)
    return lambda: nullcontext(TrainingImage(gt_boxes, classes, boxes, FeatureTable(halves)))


def annotation(*objects, size=None):
    """VOC XML from (name, xmin, ymin, xmax, ymax)."""
    text = "<size><width>{}</width><height>{}</height></size>".format(*size) if size else ""
    for name, xmin, ymin, xmax, ymax in objects:
        text += (
            f"<object><name>{name}</name><bndbox><xmin>{xmin}</xmin><ymin>{ymin}</ymin>"
            f"<xmax>{xmax}</xmax><ymax>{ymax}</ymax></bndbox></object>"
        )
    return f"<annotation>{text}</annotation>"


def picture(name):
    """A 60×40 image that is unlike that of any other name."""
    random = np.random.default_rng(zlib.crc32(name.encode()))
    Image.fromarray(random.integers(0, 256, (40, 60, 3), np.uint8)).save(out := io.BytesIO(), "PNG")
    return out.getvalue()


def export(root, files):
    """Write {path: text, bytes, or a function of the path} under `root`."""
    for name, content in files.items():
        content = content(name) if callable(content) else content
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def failing_on_call(monkeypatch, owner, name, number, error):
    """Returns the list of calls, which goes on growing after the failure."""
    calls, real = [], getattr(owner, name)

    def stand_in(*args, **kwargs):
        calls.append(args)
        if len(calls) == number:
            raise error
        return real(*args, **kwargs)

    monkeypatch.setattr(owner, name, stand_in)
    return calls


def score_with_interval(truth, results, rule):
    return resample(match_detections(truth, results, rule), results, len(truth), rule)
