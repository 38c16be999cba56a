"""Models in ONNX Runtime, which is how a machine with no GPU runs them."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from rcnn import Detector, read_image
from rcnn.inference.model_folder import HEADS
from rcnn.ops.boxes import iou
from tests.exported import exported, printed_by_the_manuals_lines
from tests.project import FAST, predicted_without_torch, sets, two_stream

pytestmark = pytest.mark.onnx


def assert_torch_agrees(detector, model, image, monkeypatch):
    """Rounding may decide a tie in NMS otherwise, so a few boxes may lack a twin."""
    ours = detector(image, 0)
    with monkeypatch.context() as patch:
        patch.setenv("RCNN_RUNTIME", "torch")
        theirs = Detector.load(model, "cpu")(image, 0)
    is_twin = iou(theirs.boxes, ours.boxes) > 0.95
    is_twin &= abs(np.log(theirs.scores[:, None] / ours.scores)) < 0.1
    assert len(theirs.names) > 3 and min(is_twin.any(0).mean(), is_twin.any(1).mean()) > 0.8


def test_a_published_head_on_two_layers_at_two_scales(project, monkeypatch, caplog):
    tweaks = "features.layer=pool4+pool5", "maps.short_sides=96,160", "pooling.method=max"
    project.run("detect", *FAST, *sets(*tweaks))
    project.assert_the_model_repeats_the_run()
    strip = np.hstack([read_image(project.image(number)) for number in range(5)])
    assert_torch_agrees(Detector.load(project.out, "cpu"), project.out, strip, monkeypatch)
    assert "failed" not in caplog.text


def test_two_streams(project, monkeypatch, caplog, tmp_path):
    tweaks = "train.min_steps=120", "fine.pixels=9000000", "rpn.nms=0.5"
    assert project.run("evaluate", *two_stream(project, "faster", *tweaks))["coco"]["ap75"] > 0.25
    project.assert_the_model_repeats_the_run()
    detector, photo = Detector.load(project.out, "cpu"), read_image(project.image(14))
    predicted = predicted_without_torch(project.out, project.image(14), "numba", "scipy")
    assert predicted["names"] == detector(photo, 0)[2]

    session = exported(project.out, tmp_path / "shipped")
    printed = printed_by_the_manuals_lines(tmp_path / "shipped", project.image(14))
    boxes, scores, names = detector(photo)
    assert [row[0] for row in printed] == names != []
    np.testing.assert_allclose([row[1:] for row in printed], np.c_[scores, boxes], atol=0.01)

    # This mosaic has two scales, and several tiles and windows. It counts as large.
    strip = np.hstack([read_image(project.image(number)) for number in range(16)])
    mosaic = np.vstack([strip, strip[:, ::-1]])
    monkeypatch.setattr("rcnn.inference.two_stream.LARGE", 100)
    assert_torch_agrees(detector, project.out, mosaic, monkeypatch)
    for image in (mosaic, *(np.zeros((*hw, 3), np.uint8) for hw in ((1, 1), (900, 30), (2, 5000)))):
        boxes, scores, _ = session.run(None, {"image": image})
        np.testing.assert_allclose(scores, detector(image, 0).scores, atol=1e-4)

    monkeypatch.delattr("rcnn.runtime.templates.template")
    other = with_one_class_and_prototype(project.out / "model", tmp_path / "other")
    assert_torch_agrees(Detector.load(other, "cpu"), other, strip, monkeypatch)
    assert "failed" not in caplog.text


def with_one_class_and_prototype(model, copy):
    shutil.copytree(model, copy)
    tensors, about = load_file(copy / HEADS), json.loads((copy / "model.json").read_text())
    for name in tensors:
        if name.startswith(("head.scores.", "head.if_mirrored.", "sigmoids.", "gate.prototypes")):
            tensors[name] = tensors[name][: 1 + name.startswith("head")]
    tensors["sizes"][-2], tensors["gate.cut"][0] = 1, 0
    save_file(tensors, copy / HEADS)
    (copy / "model.json").write_text(json.dumps(about | {"classes": ["disc"], "sha256": {}}))
    return copy
