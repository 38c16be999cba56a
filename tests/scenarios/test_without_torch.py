"""Models in ONNX Runtime, which is how a machine with no GPU runs them."""

import numpy as np
import pytest

from rcnn import Detector, read_image
from rcnn.ops.boxes import iou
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


def test_two_streams(project, monkeypatch, caplog):
    tweaks = "train.min_steps=30", "fine.pixels=9000000", "rpn.nms=0.5"
    project.run("detect", *two_stream(project, "faster", *tweaks))
    project.assert_the_model_repeats_the_run()
    detector, photo = Detector.load(project.out, "cpu"), read_image(project.image(14))
    assert predicted_without_torch(project.out, project.image(14))["names"] == detector(photo, 0)[2]

    # This strip has two scales, and several tiles and windows. It counts as large.
    strip = np.hstack([read_image(project.image(number)) for number in range(16)])
    monkeypatch.setattr("rcnn.inference.two_stream.LARGE", 100)
    assert_torch_agrees(detector, project.out, np.vstack([strip, strip[:, ::-1]]), monkeypatch)
    for shape in ((1, 1, 3), (900, 30, 3), (2, 5000, 3)):
        assert detector(np.zeros(shape, np.uint8), 1).names == []
    assert "failed" not in caplog.text
