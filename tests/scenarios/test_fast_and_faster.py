"""Fast and Faster R-CNN, end to end."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

import rcnn
import rcnn.training.fast_rcnn
from tests.helpers import NEEDS_GPU, annotation, failing_on_call
from tests.project import FAST, FASTER, computed, outputs, rcnn_json, refusal, sets

LONGER = sets("train.min_steps=150", "train.rate=0.005")
AFTER = {"detect": 6, "evaluate": 1}


def test_fast_learns_and_its_model_repeats_the_run(project):
    summary = project.run("evaluate", *FAST, *LONGER, *sets("head.targets=measured"))
    assert computed(summary) == {"extract": 18, "train": 1, **AFTER} and summary["map"] > 0.25
    deviations = load_file(project.out / "model" / "heads.safetensors")["head.deviations"]
    assert len(deviations.unique()) == 12
    project.assert_the_model_repeats_the_run()

    nearly_whole = project.run("evaluate", *sets("detect.svd=48,48"))
    assert computed(nearly_whole) == AFTER
    assert nearly_whole["map"] == pytest.approx(summary["map"], abs=0.1)
    assert "head.hidden.1.0.weight" in load_file(project.out / "model" / "heads.safetensors")
    project.assert_the_model_repeats_the_run()


def test_fasters_rpn_learns_and_serves_another_recipe(project, tmp_path, monkeypatch):
    weights = shutil.copy(project.out / "model" / "backbone.safetensors", tmp_path)
    named_within = sets(f"features.backbone={weights}", "features.architecture=")
    summary = project.run("evaluate", *FASTER, *LONGER, *named_within)
    assert list(summary["stages"])[:4] == ["extract", "train", "propose", "detect"]
    assert summary["reports"]["propose"]["val"]["top"]["recall"] > 0.8 and summary["map"] > 0.15
    project.assert_the_model_repeats_the_run()

    def borrowing(folder):
        return sets("propose.method=rpn", f"propose.file={folder}")

    assert "another --out" in project.refusal("evaluate", "--reset", *borrowing(project.out))
    lender = shutil.copytree(project.out / "model", tmp_path / "lender")
    swapped = "--train-split", "val", "--test-split", "train"
    assert "by the model in propose.file" in project.refusal(
        "all", "--reset", *borrowing(lender), *swapped
    )
    with monkeypatch.context() as patch:
        patch.delattr(
            "rcnn.modeling.features.maps.MapExtractor.__call__"
        )  # its maps are in the cache
        borrowed = project.run("evaluate", "--reset", *borrowing(lender))
    assert project.clean_outputs(*borrowing(lender)) == outputs(project.out)
    assert borrowed["reports"]["propose"] == summary["reports"]["propose"]
    assert "train-svm" in borrowed["stages"]
    shutil.rmtree(lender)
    project.assert_the_model_repeats_the_run()
    assert "no RPN of its own" in refusal(*project.arguments("-other"), *borrowing(project.out))


def test_each_tweak_recomputes_its_stage_and_what_follows(project):
    expected = {
        "maps.short_sides=96,160": {"extract": 18, "train": 1, "propose": 18, **AFTER},
        "train.seed=1": {"train": 1, "propose": 18, **AFTER},
        "rpn.sizes=24,48": {"train": 1, "propose": 18, **AFTER},
        "rpn.candidates=20": {"propose": 18, **AFTER},
        "propose.top=5": AFTER,
        "detect.per_image=2": AFTER,
    }
    project.assert_tweaks_compute(FASTER, expected, workers=1)


@pytest.mark.parametrize("recipe", [FAST, [*FASTER, *sets("train.unfreeze=3")]])
def test_an_interrupted_run_resumes_to_the_same_weights(project, monkeypatch, recipe):
    monkeypatch.setattr("stages.cache.checkpoint.SECONDS", 0)
    calls = failing_on_call(
        monkeypatch, rcnn.training.fast_rcnn, "head_losses", 11, KeyboardInterrupt
    )
    assert "Interrupted" in project.refusal("evaluate", "--device", "cpu", *recipe)
    calls[:] = [None] * 100
    project.run("evaluate")
    assert len(calls) - 100 == 8  # steps 5 to 8
    assert outputs(project.out) == project.clean_outputs(*recipe)


def test_held_out_images_join_late_and_calibrate_without_the_test_labels(project, monkeypatch):
    shown, load = {}, rcnn.training.fast_rcnn.FastRCNNTask.load

    def recording(task, step):
        shown[step] = [name for part in load(task, step) for name in part.images]
        return load(task, step)

    monkeypatch.setattr(rcnn.training.fast_rcnn.FastRCNNTask, "load", recording)
    project.run("evaluate", *FASTER, *sets("train.min_steps=32"))
    early, late = (sum(map(shown.get, steps), []) for steps in (range(24), range(24, 32)))
    assert (len(shown), len({*early}), len({*late})) == (32, 10, 12)
    assert [late.count(name) for name in {*late} - {*early}] == [3, 3]
    assert (project.out / "train-losses.csv").read_text().startswith("step,rate,rpn_class,rpn_box,")

    model = (project.out / "model" / "heads.safetensors").read_bytes()
    assert (load_file(project.out / "model" / "heads.safetensors")["sigmoids.shifts"] != -1).all()
    for sample in rcnn.open_dataset(project.voc).split("val"):
        Path(sample.annotation_path).write_text(annotation((sample.names[0], 1, 1, 9, 9)))
    assert computed(project.run("evaluate")) == {"evaluate": 1}
    assert (project.out / "model" / "heads.safetensors").read_bytes() == model


@pytest.mark.parametrize("unfreeze, expected", [(1, {"layer3"}), (2, {"layer2", "layer3"})])
def test_the_gradient_reaches_the_unfrozen_stages_alone(project, unfreeze, expected):
    project.run("detect", *FASTER, *sets(f"train.unfreeze={unfreeze}", "train.min_steps=2"))
    before = load_file(project.root / "tiny.safetensors")
    after = load_file(project.out / "model" / "backbone.safetensors")
    changed = [key for key in after if not torch.equal(before[key], after[key])]
    assert {key.split(".")[0] for key in changed} == expected and "running" not in str(changed)


def test_a_second_attempt_uses_no_file_of_the_first(project):
    short = sets("train.unfreeze=1", "train.min_steps=2", "head.calibrate=false")
    project.run("train", *FASTER, *short)
    next(project.cache.glob("layers/*/*")).unlink()
    (first,) = project.cache.glob("trained-backbones/*/*")
    project.run("train", "--precision=fp16")
    rcnn_json("cache", "prune", "--out", project.out)
    (second,) = project.cache.glob("trained-backbones/*/*")
    assert second != first


def test_divergence_stops_the_run_and_keeps_the_checkpoint(project, monkeypatch):
    monkeypatch.setattr("stages.cache.checkpoint.SECONDS", 0)
    message = project.refusal("train", *FAST, *sets("train.rate=1e30"))
    assert "not finite at step 2, on 0000" in message and "lower train.rate" in message
    (partial,) = project.cache.glob("layers/*/*.partial")
    assert all(np.abs(array).max(initial=0) < 1e3 for array in np.load(partial).values())


def test_the_four_steps_share_a_trunk_and_are_cached_one_by_one(project):
    summary = project.run(
        "evaluate", *FASTER, *sets("rpn.schedule=alternating", "train.unfreeze=3")
    )
    steps = ["train-1", "propose-1", "train-2", "train-3", "propose-3", "train"]
    assert list(summary["stages"])[:7] == [*steps, "propose"]
    assert [summary["reports"][name]["step"] for name in ("train-1", "train-2")] == [16, 8]

    files = sorted(project.cache.glob("layers/*/*"), key=lambda path: path.stat().st_mtime_ns)
    _, second, third, _paused, fourth = map(load_file, files)

    def changed(before, after):
        return {key.split(".")[0] for key in after if not torch.equal(before[key], after[key])}

    assert (changed(second, third), changed(third, fourth)) == ({"rpn"}, {"head"})
    assert len(list(project.cache.glob("trained-backbones/*/*"))) == 2
    project.assert_the_model_repeats_the_run()
    files[2].unlink()
    assert computed(project.run("evaluate")) == {"train-3": 1}
    stale = project.run("status", *sets("train.box_weight=2"))["stages"]
    assert stale["propose-1"]["fresh"] and not stale["train-2"]["fresh"]
    assert rcnn_json("cache", "prune", "--out", project.out)["removed"]["files"] > 0  # R-CNN's
    assert computed(project.run("evaluate")) == {}


@pytest.mark.parametrize(
    "device, precision", [("cpu", "bf16"), pytest.param("cuda", "auto", marks=NEEDS_GPU)]
)
@pytest.mark.parametrize("pooling", ["max", "align"])
def test_mixed_precision_trains_as_fp32_does(project, device, precision, pooling):
    tweaks = sets(
        "train.unfreeze=3", f"pooling.method={pooling}", "train.min_steps=2", "maps.pixels=9000"
    )
    exact = project.start(*FASTER, *tweaks, "--precision=fp32")
    mixed = project.start(
        *FASTER, *tweaks, f"--device={device}", f"--precision={precision}", name="-mixed"
    )
    assert mixed["reports"]["train"] != exact["reports"]["train"]
    assert mixed["reports"]["train"] == pytest.approx(exact["reports"]["train"], abs=0.15)


@pytest.mark.parametrize("schedule", ["joint", "alternating"])
def test_empty_images_slivers_and_specks_train(project, schedule):
    project.annotation(0).write_text(annotation())
    Image.open(project.image(1)).resize((3000, 20)).save(project.image(1))
    project.annotation(1).write_text(annotation(("disc", 100, 2, 130, 18)))
    project.annotation(2).write_text(annotation(("star", 1, 1, 2, 2)))
    papers = sets(
        "rpn.ignore_border=true", "rpn.sizes=100", "rpn.min_side=30", f"rpn.schedule={schedule}"
    )
    project.run("evaluate", *FASTER, *papers)
    assert np.isfinite(
        np.loadtxt(project.out / "train-losses.csv", delimiter=",", skiprows=1)
    ).all()
    for shape in ((1, 1, 3), (900, 30, 3)):
        boxes, _, _ = rcnn.Detector.load(project.out)(np.zeros(shape, np.uint8), 0)
        assert (boxes >= 0).all() and (boxes[:, 2:] <= shape[1::-1]).all()


@pytest.mark.parametrize(
    "command, tweaks, complaint",
    [
        ("train-svm", FAST, "no train-svm stage"),
        ("extract", [*FAST, *sets("train.unfreeze=1")], "no feature cache"),
        ("all", sets("propose.method=rpn"), "needs propose.file=MODEL"),
        ("all", [*FAST, *sets("pooling.grids=2,1")], "one of pooling.grids"),
        ("all", [*FAST, *sets("features.layer=fc7")], "Only AlexNet and VGG"),
    ],
)
def test_refusals(project, command, tweaks, complaint):
    assert complaint in project.refusal(command, *tweaks)


def test_train_means_the_svms_and_regressors_where_there_is_no_network(project):
    assert list(project.run("train")["stages"])[2:] == ["train-svm", "train-bbox"]


def test_a_model_whose_settings_do_not_fit_its_tensors_is_refused(project):
    project.run("evaluate", *FAST)
    description = json.loads((path := project.out / "model" / "model.json").read_text())
    description["settings"]["head"]["neck"] = 7
    path.write_text(json.dumps(description))
    assert "damaged" in refusal("predict", project.out, project.image(0))
