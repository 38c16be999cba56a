"""Fine-tuning R-CNN's network."""

from collections import Counter

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from rcnn.data.labels import Objects
from rcnn.modeling import weights
from rcnn.modeling.backbones import adapt
from rcnn.ops.boxes import as_boxes
from rcnn.settings import Settings
from rcnn.training.finetuning import OnWarps
from rcnn.training.sampling import Example
from tests.project import computed, outputs, sets

TUNING = sets(
    "finetune.enabled=true", "finetune.epochs=0", "finetune.min_steps=6", "finetune.regions=16"
)
AFTER = {"extract": 18, "train-svm": 1, "train-bbox": 1, "detect": 6, "evaluate": 1}


def task(objects_in_each, **finetune):
    """Each object is white on its left and grey on its right, on black."""
    image = np.zeros((40, 80, 3), np.uint8)
    image[:, :20], image[:, 20:40] = 255, 128
    sources = [
        Example(
            str(number),
            lambda: image,
            lambda count=count: Objects(as_boxes([0, 0, 40, 40] * count), np.zeros(count, int)),
            lambda: as_boxes([50, 5, 70, 30]),
        )
        for number, count in enumerate(objects_in_each)
    ]
    settings = Settings(features={"size": 32, "padding": 0}, finetune=finetune)
    return OnWarps(weights.build("test_resnet"), sources, 1, settings)


def test_a_batch_has_32_objects_and_96_backgrounds_and_half_are_mirrored():
    (part,) = task([1, 0, 2], regions=128).load(0)
    crops, labels, *_ = part.inputs
    assert Counter(labels.tolist()) == {1: 32, 0: 96}
    assert (crops[labels == 0] == -1).all() and (crops[labels == 1] > 0).all()
    assert 8 < (crops[labels == 1, 0, 9, 0] == 1).sum() < 24


def test_every_region_is_as_likely_as_any_other():
    drawn = task([1, 0, 3], regions=8000).draw(0, np.random.default_rng(0))
    shares = Counter(map(tuple, drawn[drawn[:, 1] == 0].tolist()))
    assert sorted(shares) == [(0, 0, 0), (2, 0, 0), (2, 0, 1), (2, 0, 2)]
    assert list(shares.values()) == pytest.approx([500] * 4, rel=0.15)


def test_a_pool_without_objects_borrows_some_and_moves_over_all_images():
    tuning, random = task([0] * 9 + [1], pool=2, regions=32), np.random.default_rng(0)
    draws = [tuning.draw(step, random) for step in range(10)]
    assert all((drawn[:, 1] == 0).sum() == 8 and len(set(drawn[:, 0])) <= 3 for drawn in draws)
    assert set(np.vstack(draws)[:, 0]) == set(range(10))


@pytest.mark.parametrize(
    "name, firsts",
    [
        ("resnet18", ["conv1", "layer1", "layer2", "layer3", "layer4"]),
        ("torchvision:resnet18", ["conv1", "layer1", "layer2", "layer3", "layer4"]),
        ("vgg16", [f"features.{n}" for n in (0, 5, 10, 17, 24)]),
        ("torchvision:alexnet", ["features.0", "features.3", "features.6"]),
        ("vit_small_patch14_dinov2", ["cls_token", *(f"blocks.{n}" for n in range(1, 12))]),
        ("mobilenetv3_large_100", ["conv_stem", "blocks.1", "blocks.2", "blocks.3", "blocks.5"]),
    ],
)
def test_where_a_backbones_stages_begin(name, firsts):
    with torch.device("meta"):
        model = weights.build(name).model
    names = {parameter: name for name, parameter in model.named_parameters()}
    stages = adapt(model).eval().stages()
    assert all(
        f"{names[s[0]]}.".startswith(f"{first}.") for s, first in zip(stages, firsts, strict=True)
    )


def test_the_tuned_weights_feed_extract_and_the_model(project):
    summary = project.run("evaluate", *TUNING, *sets("finetune.unfreeze=2"))
    assert computed(summary) == {"finetune": 1, **AFTER}
    before = load_file(project.root / "tiny.safetensors")
    after = load_file(project.out / "model" / "backbone.safetensors")
    changed = {key.split(".")[0] for key in after if not torch.equal(before[key], after[key])}
    assert changed == {"layer3", "layer4"}
    assert (project.out / "finetune-losses.csv").read_text().startswith("step,rate,class\n1,")
    assert outputs(project.out) == project.clean_outputs(*TUNING, *sets("finetune.unfreeze=2"))

    assert computed(project.run("evaluate", *sets("svm.c=0.01"))).keys() == {
        "train-svm",
        "detect",
        "evaluate",
    }
    assert computed(project.run("evaluate", "--reset")) == {}
    assert not (project.out / "finetune-losses.csv").exists()


def test_the_softmax_scores_in_place_of_the_svms(project):
    softmax = sets(
        "head.method=softmax", "features.layer=fc7", "finetune.min_steps=60", "finetune.rate=0.01"
    )
    summary = project.run("evaluate", *TUNING, *softmax)
    assert "train-svm" not in summary["stages"] and summary["map"] > 0.15
    project.assert_the_model_repeats_the_run()


@pytest.mark.parametrize(
    "command, tweaks, complaint",
    [
        ("finetune", [], "finetune.enabled=true adds it"),
        ("all", ["head.method=softmax"], "needs finetune.enabled=true"),
        ("all", ["finetune.background_overlap=0.6"], "must be below finetune.foreground_overlap"),
        ("all", ["finetune.enabled=true", "features.method=map"], "Only AlexNet and VGG"),
    ],
)
def test_refusals(project, command, tweaks, complaint):
    assert complaint in project.refusal(command, *sets(*tweaks))
