"""Which stages a recipe gets, and which settings they read."""

import pytest

from rcnn.settings import FIELDS
from rcnn.settings.recipes import RECIPES, read_recipe, resolve
from stages.engine.stage import direct_needs
from stages.plan import plan, why_idle


def settings(recipe, *tweaks):
    return resolve(read_recipe(recipe) | dict(each.split("=") for each in tweaks))


@pytest.mark.parametrize(
    "recipe, names",
    [
        ("rcnn", "propose extract train-svm train-bbox detect"),
        ("paper-rcnn", "propose finetune extract train-svm train-bbox detect"),
        ("paper-spp", "propose extract finetune train-svm train-bbox detect"),
        ("fast", "propose extract train detect"),
        ("paper-fast", "propose train detect"),
        ("faster", "extract train propose detect"),
        ("segment", "propose extract train-overlap segment"),
    ],
)
def test_the_stages(recipe, names):
    stages = plan(settings(recipe)).stages
    assert [stage.name for stage in stages] == [*names.split(), "evaluate", "report"]


def test_a_stage_needs_what_it_reads():
    stages = plan(settings("spp")).stages
    needs = {s.name: [each.name for each in direct_needs(s, stages)] for s in stages}
    assert needs["train-svm"] == needs["train-bbox"] == ["extract"]
    assert (needs["detect"], needs["report"]) == (["train-svm", "train-bbox"], ["evaluate"])


@pytest.mark.parametrize(
    "recipe, key, cause",
    [
        (["rcnn"], "pooling.grids", "features.method=warp"),
        (["rcnn"], "finetune.rate", "finetune.enabled=false"),
        (["rcnn"], "train.rate", "head.method=svm"),
        (["rcnn"], "segment.ridge", "segment.enabled=false"),
        (["rcnn", "bbox.enabled=false"], "bbox.ridge", "bbox.enabled=false"),
        (["spp"], "features.size", "features.method=map"),
        (["fast"], "svm.c", "head.method=fast-rcnn"),
        (["fast"], "rpn.nms", "propose.method=selective-search"),
        (["faster"], "propose.mode", "propose.method=rpn"),
        (["faster"], "detect.min_score", "head.method=fast-rcnn"),
        (["faster"], "finetune.rate", "finetune.enabled=false and head.method=fast-rcnn"),
        (["faster"], "rpn.sizes", "fine.backbone=mobilenetv3_large_100.ra_in1k"),
        (["spp"], "pooling.offset", "pooling.method=average"),
        (["paper-fast"], "head.blocks", "the other settings"),
        (["segment"], "detect.nms", "segment.enabled=true"),
    ],
)
def test_an_idle_setting_is_blamed_on_the_choice_that_makes_it_so(recipe, key, cause):
    assert key not in plan(settings(*recipe)).in_force
    assert why_idle(settings(*recipe), key) == cause


def test_every_setting_is_read_by_some_plan():
    others = settings("rcnn", "propose.method=mat", "propose.file=boxes.mat")
    plans = map(plan, [others, *map(settings, RECIPES)])
    assert {key for each in plans for key in each.in_force.flat()} == FIELDS.keys()
