"""Finding a setting by the name that another tool gives it."""

import pytest

from rcnn.settings import FIELDS
from rcnn.settings.guide import TUNE_FIRST, suggestions
from rcnn.settings.recipes import RECIPES
from tests.project import rcnn, refusal


@pytest.mark.parametrize(
    "typed, first",
    [
        ("lr", "train.rate"),
        ("lr0", "train.rate"),
        ("cos_lr", "train.rate"),
        ("warmup_epochs", "train.warmup"),
        ("augment", "train.flip"),
        ("LR", "train.rate"),
        ("learning_rate", "train.rate"),
        ("finetune.lr", "finetune.rate"),
        ("iou", "detect.nms"),
        ("conf", "rcnn predict --threshold"),
        ("imgsz", "images.detail"),
        ("batch_size", "train.images"),
        ("batch-size", "train.images"),
        ("train.batch_size", "train.images"),
        ("weight_decay", "train.decay"),
        ("epochs", "train.epochs"),
        ("max_det", "detect.per_image"),
        ("device", "--device"),
        ("train.epoch", "train.epochs"),
        ("svm.cc", "svm.c"),
    ],
)
def test_the_likeliest_meaning_comes_first(typed, first):
    assert next(iter(suggestions(typed))) == first


@pytest.mark.parametrize("typed", ["patience", "mosaic", "", ".", "(*", "é", "x" * 5000])
def test_where_nothing_fits_nothing_is_guessed(tmp_path, typed):
    assert "rcnn all --help" in refusal("all", "--out", tmp_path, "--set", f"{typed}=1")


def test_the_command_shows_the_description(tmp_path):
    assert "train.rate: The learning rate" in refusal("all", "--out", tmp_path, "--set", "lr=0.1")


def test_help_lists_the_recipes_and_the_settings_to_tune_first():
    words = rcnn("all", "--help").stdout.replace("-\n", "-").replace(",", " ").split()
    assert len(TUNE_FIRST) == 11 and set(TUNE_FIRST) <= FIELDS.keys() & set(words)
    assert all(name in "".join(words) for name in RECIPES)
