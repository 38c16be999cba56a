"""The `fast` and `faster` recipes, end to end, on small random backbones."""

import json
import shutil

import h5py
import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.numpy import load_file

import rcnn
import rcnn.training.two_stream.losses
from rcnn.inference.model import load_model
from rcnn.modeling import weights
from rcnn.modeling.frozen_heads import TwoStreamHead
from rcnn.modeling.two_stream.last_stage import LastStage
from rcnn.modeling.two_stream.streams import FineStream
from rcnn.modeling.whole import WholeDetector
from rcnn.ops.boxes import iou
from rcnn.settings.recipes import read_recipe, resolve
from stages.plan import why_idle
from stages.run import Run
from tests.clusters import torchrun
from tests.helpers import NEEDS_GPU, annotation, failing_on_call
from tests.project import FP32, computed, outputs, rcnn_json, refusal, sets, two_stream

AFTER = {"detect": 6, "evaluate": 1}


def test_fast_learns_tight_boxes_and_its_model_repeats_the_run(project):
    """test_without_torch.py shows the same of `faster`."""
    summary = project.run("all", *two_stream(project, "fast", "train.min_steps=120"))
    assert summary["coco"]["ap75"] > 0.25
    project.assert_the_model_repeats_the_run()
    assert computed(project.run("evaluate", *sets("detect.svd=9999,48"))) == AFTER
    tensors = load_file(project.out / "model" / "heads.safetensors")
    assert {"head.hidden.0.weight", "head.hidden.1.0.weight"} <= tensors.keys()
    project.assert_the_model_repeats_the_run()


def test_mobile_trains_the_last_stage_in_place_of_a_second_backbone(project):
    project.run("all", *two_stream(project, "faster-mobile", "detect.min_probability=0.002"))
    project.assert_the_model_repeats_the_run()
    with h5py.File(min(project.cache.glob("stream-maps/*/*"))) as file:
        assert [*file] == ["fine-0-16", "fine-0-4", "fine-0-8"]
    before = load_file(project.root / "tiny.safetensors")
    after = load_file(project.out / "model" / "heads.safetensors")
    for name, has_moved in (("conv2.weight", True), ("bn2.running_var", False)):
        old, new = (
            before[f"layer4.0.{name}"],
            after[f"neck.last_stage.layers.test_resnet.0.0.{name}"],
        )
        assert (old != new).any() == has_moved and abs(old - new).max() < 0.01

    # This is the module that `export` traces.
    model, image = load_model(project.out), rcnn.read_image(project.image(14))
    fine = FineStream(model.folder / "fine-backbone.safetensors")
    heads = TwoStreamHead(model.folder / "heads.safetensors", model.settings, "detect")
    with torch.no_grad():
        boxes, _, _ = WholeDetector([fine, heads], model.settings, None)(torch.tensor(image))
    expected = rcnn.Detector.load(project.out, "cpu", "fp32")(image, 0).boxes
    assert (iou(expected, boxes.numpy()).max(1) > 0.95).mean() > 0.8


def test_mobile_names_what_rules_out_a_second_backbone_or_its_own_training():
    recipe = read_recipe("faster-mobile")
    assert why_idle(resolve(recipe), "features.backbone").startswith("fine.trains=true")
    with pytest.raises(rcnn.RcnnError, match=r"train\.unfreeze there is no fine stream"):
        resolve(recipe | {"train.unfreeze": 1})


@pytest.mark.parametrize("name", ["mobilenetv3_small_050", "test_resnet", "test_convnext"])
def test_the_last_stage_goes_on_from_the_map_at_16_as_the_backbone_does(name):
    pretrained, images = weights.build(name), torch.randn(2, 3, 80, 96)
    at_16, at_32 = pretrained.model.forward_intermediates(images, 2, intermediates_only=True)
    expected = torch.layer_norm(at_32.permute(0, 2, 3, 1), at_32.shape[1:2])
    torch.testing.assert_close(LastStage(pretrained).train()(at_16.permute(0, 2, 3, 1)), expected)


def test_each_tweak_recomputes_its_stage_and_what_follows(project):
    expected = {
        "fine.pixels=10000": {"extract": 18, "train": 1, "propose": 18, **AFTER},
        "train.flip=false": {"train": 1, "propose": 18, **AFTER},
        "rpn.nms=0.3": {"propose": 18, **AFTER},
        "propose.top=5": AFTER,
    }
    options = two_stream(project, "faster", "images.detail=1")
    project.assert_tweaks_compute(options, expected, workers=1)


def test_an_interrupted_run_resumes_to_the_same_weights(project, monkeypatch):
    monkeypatch.setattr("stages.cache.checkpoint.SECONDS", 0)
    losses, options = rcnn.training.two_stream.losses, two_stream(project)
    calls = failing_on_call(monkeypatch, losses, "edge_losses", 11, KeyboardInterrupt)
    assert "Interrupted" in project.refusal("evaluate", "--device", "cpu", *options)
    calls[:] = [None] * 100
    project.run("evaluate")
    assert len(calls) - 100 == 8  # steps 5 to 8
    assert outputs(project.out) == project.clean_outputs(*options)


@pytest.mark.parametrize(
    "device, precision", [("cpu", "bf16"), pytest.param("cuda", "auto", marks=NEEDS_GPU)]
)
def test_mixed_precision_trains_as_fp32_does(project, device, precision):
    options = two_stream(project, "faster", "train.min_steps=2", "images.detail=1")
    exact = project.start(*options, FP32)
    mixed = project.start(*options, f"--device={device}", f"--precision={precision}", name="-mixed")
    assert mixed["reports"]["train"] != exact["reports"]["train"]
    assert mixed["reports"]["train"] == pytest.approx(exact["reports"]["train"], abs=0.15)


def test_two_ranks_learn_what_one_process_does(project):
    """Three images make two parts of unequal weight, of which each rank takes one."""
    options = [*two_stream(project, "faster", "train.min_steps=4", "train.images=3"), FP32]
    alone = project.run("train", *options)
    shared = torchrun(2, "train", *project.arguments("-ranks")[1:], *options)
    assert shared["reports"]["train"] == pytest.approx(alone["reports"]["train"], rel=1e-3)


@pytest.mark.parametrize("recipe", ["faster", "faster-mobile"])
def test_its_rpn_serves_another_recipe_from_the_cached_maps(project, tmp_path, monkeypatch, recipe):
    own = rcnn_json(
        *project.arguments("-rpn"), "--cache", project.cache, *two_stream(project, recipe)
    )
    lender = shutil.copytree(f"{project.out}-rpn/model", tmp_path / "lender")
    with monkeypatch.context() as patch:
        patch.delattr("rcnn.inference.two_stream.TwoStreamExtractor.__call__")
        borrowed = project.run("evaluate", *sets("propose.method=rpn", f"propose.file={lender}"))
    assert borrowed["reports"]["propose"]["val"]["all"] == own["reports"]["propose"]["val"]["all"]
    shutil.rmtree(lender)
    project.assert_the_model_repeats_the_run()


@pytest.mark.parametrize(
    "tweak",
    [
        *("train.unfreeze=1", "rpn.schedule=alternating", "features.layer=pool4+pool5"),
        *("pooling.method=max", "maps.short_sides=96,160", "head.neck=0", "fine.backbone="),
    ],
)
def test_a_choice_of_the_papers_rules_out_two_streams(tweak):
    recipe, (key, value) = read_recipe("faster"), tweak.split("=")
    assert resolve(recipe).is_two_stream and not resolve(recipe | {key: value}).is_two_stream


@pytest.mark.parametrize("tweak", ["rpn.schedule=alternating", "head.neck=0"])
def test_the_recipe_then_trains_the_published_head(project, tweak):
    project.run("evaluate", *two_stream(project, "faster", "train.min_steps=2", tweak))
    assert "head.deviations" in load_file(project.out / "model" / "heads.safetensors")
    project.assert_the_model_repeats_the_run()


@pytest.mark.parametrize("recipe", ["fast", "faster"])
def test_empty_images_slivers_and_specks_train(project, recipe):
    project.annotation(0).write_text(annotation())
    Image.open(project.image(1)).resize((3000, 20)).save(project.image(1))
    project.annotation(1).write_text(annotation(("disc", 100, 2, 2900, 18)))
    project.annotation(2).write_text(annotation(("star", 1, 1, 2, 2)))
    project.run("evaluate", *two_stream(project, recipe))
    losses = np.loadtxt(project.out / "train-losses.csv", delimiter=",", skiprows=1)
    assert np.isfinite(losses).all()
    for shape in ((1, 1, 3), (900, 30, 3), (2, 5000, 3)):
        boxes, _, _ = rcnn.Detector.load(project.out)(np.zeros(shape, np.uint8), 0)
        assert (boxes >= 0).all() and (boxes[:, 2:] <= shape[1::-1]).all()


def test_a_loaded_detector_never_mixes_in_a_later_model(project):
    project.run("detect", *two_stream(project))
    detector, image = rcnn.Detector.load(project.out), rcnn.read_image(project.image(14))
    expected = rcnn.Detector.load(project.out)(image, 0).scores
    project.run("detect", *sets("train.min_steps=2"))
    assert detector(image, 0).scores.tolist() == expected.tolist()
    with pytest.raises(rcnn.RcnnError, match="Load it again"):
        detector.propose(image)


def test_units_and_a_damaged_fine_backbone(project):
    project.run("evaluate", *two_stream(project))
    assert project.run("units", "--layer=pool4", "0")
    description = json.loads((project.out / "model" / "model.json").read_text())
    fine = project.out / "model" / description["settings"]["fine"]["backbone"]
    fine.write_bytes(fine.read_bytes()[:-4] + b"fine")
    assert "damaged" in refusal("predict", project.out, project.image(0))


def test_a_backbone_whose_map_is_smaller_than_its_stride_implies(project, alexnet):
    tweaks = f"features.backbone={alexnet}", "features.architecture=", "features.layer=pool5"
    assert project.run("evaluate", *two_stream(project, "faster", "train.min_steps=2", *tweaks))
    project.assert_the_model_repeats_the_run()


def test_a_sweep_chooses_the_detail_anew_for_the_published_head(project):
    for number in range(12):
        project.annotation(number).write_text(annotation(("disc", 1, 1, 3, 3)))
    project.run("extract", *two_stream(project))
    run = Run.open(project.out)
    published = run.with_settings(run.settings.with_value("train.unfreeze", 1))
    assert run.detail > 8 and published.detail == 8
