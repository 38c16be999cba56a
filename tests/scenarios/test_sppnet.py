"""The pipeline on feature maps."""

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

import rcnn
from rcnn.evaluation.result_files import read_results
from rcnn.modeling import weights
from rcnn.modeling.features.maps import FullyConnectedLayers, MapExtractor
from rcnn.ops.boxes import as_boxes
from rcnn.ops.images import Normaliser
from rcnn.runtime.hardware import Hardware
from rcnn.settings import Settings
from rcnn.settings.recipes import read_recipe, resolve
from stages.advice import recall_warnings
from stages.plan import plan
from tests.helpers import annotation, saved
from tests.project import computed, sets
from tests.project import rcnn as command

MAPS = sets(
    "features.method=map",
    "features.layer=pool4+pool5",
    "features.box_layer=pool4",
    "maps.pixels=80000",
)
AFTER_EXTRACT = {"train-svm": 1, "train-bbox": 1, "detect": 6, "evaluate": 1}


def test_only_the_maps_own_settings_rerun_the_backbone(project):
    expected = {
        "maps.short_sides=128,192": {"extract": 18, **AFTER_EXTRACT},
        "propose.seed=1": {"propose": 18, **AFTER_EXTRACT},
        **dict.fromkeys(
            ["propose.top=20", "pooling.grids=2,1", "pooling.method=max"], AFTER_EXTRACT
        ),
    }
    assert computed(project.run("evaluate", *MAPS)) == {"extract": 18, **AFTER_EXTRACT}
    project.assert_tweaks_compute(MAPS, expected, workers=3)


def test_status_blames_the_method_alone_and_idle_settings_are_named(project):
    reasons = project.run("status", *MAPS)["stages"]["extract"]["reasons"]
    assert reasons[0] == "features.method: warp → map" and "added" not in str(reasons)
    assert "No effect" in command("status", "--out", project.out, *sets("pooling.grids=2")).stderr


def test_editing_a_label_extracts_nothing(project):
    project.run("evaluate", *MAPS)
    project.annotation(0).write_text(annotation(("disc", 9, 9, 60, 60)))
    assert computed(project.run("evaluate")) == AFTER_EXTRACT


def test_the_detector_repeats_the_run(project):
    assert project.run("evaluate", *MAPS, *sets("detect.rescore=true"))["map"] > 0.1
    project.assert_the_model_repeats_the_run()


@pytest.mark.parametrize("shape", [(1, 1), (20, 3000), (900, 30)])
def test_odd_shapes(project, shape):
    project.run("evaluate", *MAPS)
    image = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    boxes, _, _ = rcnn.Detector.load(project.out)(image, 0)
    assert (boxes >= 0).all() and (boxes[:, 2:] <= shape[::-1]).all()


def test_pooled_regions_feed_the_fully_connected_layers_as_they_were_trained(tmp_path):
    pretrained = weights.build("torchvision:vgg11")
    settings = resolve(read_recipe("paper-spp") | {"maps.short_sides": 224})
    file, cpu = saved(pretrained, tmp_path), Hardware("cpu")
    mapper = MapExtractor(file, settings.maps, ["pool5"], cpu, FullyConnectedLayers(file, cpu))
    image = np.random.default_rng(0).integers(0, 256, (224, 224, 3), np.uint8)
    regions = mapper.regions(image, as_boxes([0, 0, 224, 224]), settings)

    # For the whole image, 7×7 maxima are the network's own last pooling layer.
    pretrained.model.classifier.pop(-1)
    with torch.no_grad():
        fc7 = pretrained.model(
            torch.tensor(Normaliser(pretrained.mean, pretrained.std)(image)).permute(2, 0, 1)[None]
        )
    np.testing.assert_allclose(regions.rows("fc7", np.arange(1)), fc7, atol=0.01 * fc7.max().item())
    assert regions.rows("pool5", np.arange(1)).shape == (1, 50 * 512)


def test_paper_spp_fine_tunes_the_fully_connected_layers_alone(project, alexnet):
    tweaks = f"features.backbone={alexnet}", "propose.top=8", "maps.short_sides=128,256"
    small = "finetune.min_steps=2", "finetune.regions=4"
    summary = project.run("evaluate", "--recipe", "paper-spp", *sets(*tweaks, *small))
    assert list(summary["stages"])[:4] == ["propose", "extract", "finetune", "train-svm"]
    before, after = torch.load(alexnet), load_file(project.out / "model" / "backbone.safetensors")
    changed = {key.rpartition(".")[0] for key in after if not torch.equal(before[key], after[key])}
    assert changed == {"classifier.1", "classifier.4"}
    assert project.run("status", *sets("finetune.seed=1"))["stages"]["extract"]["fresh"]
    assert 0 < len(read_results(project.out / "results" / "comp4_det_val_star.txt").ids) <= 5 * 6
    assert len(project.run("units", "7", *sets("finetune.seed=1"))) == 1


def test_fully_connected_layers_need_a_network_that_has_them(project):
    assert "Only AlexNet and VGG" in project.refusal("evaluate", *sets("features.method=map"))


def test_small_objects_raise_the_detail_unasked(project):
    for number in range(12):
        Image.open(project.image(number)).resize((400, 250)).save(project.image(number))
        project.annotation(number).write_text(annotation(("speck", 11, 11, 26, 26)))
    result = command("evaluate", "--out", project.out, *MAPS, *sets("images.detail=auto"))
    assert "images.detail=4" in result.stderr  # 16 / √(400 × 250) is 5%, which doubled is enough
    assert "Proposals cover only" in result.stderr and "'speck'" in result.stderr
    assert rcnn.Detector.load(project.out).settings.maps.pixels == 4 * 80000


@pytest.mark.parametrize("uncapped, remedy", [(0.9, "propose.top"), (0.5, "images.detail=2")])
def test_poor_recall_names_the_setting_that_helps(uncapped, remedy):
    coverage = {
        "top": {"class_recall": {"ant": 0.5, "bus": 0.9}},
        "all": {"class_recall": {"ant": uncapped, "bus": 1}},
    }
    (warning,) = recall_warnings(coverage, plan(Settings()).in_force, 1)
    assert "'ant'" in warning and remedy in warning


def test_a_long_run_is_announced_and_spp_suggested(project, monkeypatch):
    monkeypatch.setattr("stages.extract.warps.timed", lambda trial: (3000, trial()))
    said = command("extract", "--out", project.out, *sets("features.size=32")).stderr
    assert "Expect about" in said and "--recipe spp" in said
