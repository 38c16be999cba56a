"""Runs on the template's data: R-CNN by version 0.1.0, Faster R-CNN by 0.2.0, SPPnet by 0.3.0.

The backbone's file is left out for its size. It is the template's own, which is seeded.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from rcnn import Detector, read_image
from tests.exported import exported
from tests.project import contents, predicted_without_torch, rcnn_json, sets


@pytest.fixture(params=[1, 2, 3])
def old(project, request):
    backbone = (project.out / "model" / "backbone.safetensors").read_bytes()
    shutil.rmtree(project.out)
    shutil.copytree(Path(__file__).parents[1] / f"format-{request.param}", project.out)
    (project.out / "model" / "backbone.safetensors").write_bytes(backbone)
    config = project.out / "config.toml"
    config.write_text(config.read_text().replace('"/project/', f'"{project.root}/'))
    assert json.loads((project.out / "model" / "model.json").read_text())["format"] == request.param
    return project


@pytest.mark.onnx
def test_its_model_finds_what_it_found_and_then_needs_no_torch(old):
    old.assert_the_model_repeats_the_run()
    assert predicted_without_torch(old.out, old.image(14))["names"]
    if (old.out / "model" / "trained-on.txt").exists():  # It has an RPN, and so can be exported.
        image = read_image(old.image(14))
        boxes, scores, _ = exported(old.out, old.root / "shipped").run(None, {"image": image})
        expected = Detector.load(old.out)(image, 0)
        np.testing.assert_allclose(boxes[:3], expected.boxes[:3], atol=0.5)
        np.testing.assert_allclose(scores[:3], expected.scores[:3], atol=0.01)


def test_it_compares_and_goes_on_with_nothing_lost(old):
    model, stored = contents(old.out / "model"), json.loads((old.out / "metrics.json").read_text())
    assert rcnn_json("compare", old.out)[0]["map"] == pytest.approx(stored["map"])
    assert old.run("all", "--precision=fp32")["ap"] == pytest.approx(stored["ap"], abs=0.02)
    old.run("detect", *sets("detect.nms=0.6"))
    assert model in [contents(folder) for folder in old.out.glob("previous/model*")]


def test_status_blames_the_upgrade(old):
    stages = old.run("status")["stages"]
    assert (
        stages["extract"]["reasons"][0] == stages["evaluate"]["reasons"][0] == "rcnn was upgraded"
    )


@pytest.mark.parametrize("old", [2], indirect=True)
def test_a_run_from_before_int8_is_not_said_to_have_used_it(old):
    now = shutil.copytree(old.out, old.root / "now")
    old.run("evaluate", "--out", now, *sets("maps.int8=true"))
    with open(old.out / "config.toml", "a") as config:  # A recipe came to say so.
        config.write('"maps.int8" = true\n')
    rows = rcnn_json("compare", old.out, now)
    assert [row["settings"]["maps.int8"] for row in rows] == ["false", "true"]
