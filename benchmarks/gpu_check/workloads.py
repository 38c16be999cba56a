"""Running a recipe through the command line, shrunk, on generated images and random weights."""

import json
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path
from typing import NamedTuple

import timm
import torch
import torchvision
from safetensors.torch import save_file
from torch import nn

from benchmarks.gpu_check import narrow_alexnet
from rcnn.data.demo_shapes import write_shapes
from rcnn.settings import Settings
from rcnn.settings.recipes import BUILT_IN, read_recipe, resolve
from rcnn_cli.main import main

RECIPES = sorted(path.stem for path in BUILT_IN.glob("*.toml"))
PARTLY_LABELLED = 2  # images, for a recipe that takes some


class Workload(NamedTuple):
    train: int  # images
    test: int
    image_wh: tuple[int, int]
    steps: int
    settings: dict  # laid over every recipe
    stand_ins: dict  # for an architecture that is too slow, the settings that replace it


SMALL = Workload(
    *(6, 3, (160, 128), 4),
    settings={
        "propose.mode": "single",
        "propose.top": 12,
        "propose.min_pixels": 0,
        "maps.pixels": 30_000,
        "rpn.sizes": "32,64",
        "finetune.regions": 8,
        "train.regions": 16,
        # Devices draw different masks. This runs the code and drops next to nothing.
        "finetune.dropout": 1e-7,
        "train.dropout": 1e-7,
        # An untrained head's scores nearly tie, so rounding would decide what NMS keeps.
        "detect.nms": 1,
        # The RPN's do too, and it would decide which regions the head is trained on.
        "rpn.train_top": 2,
    },
    stand_ins=dict.fromkeys(("alexnet", "vgg16"), narrow_alexnet.SETTINGS),
)
# The recipes' own networks, resolutions and batches, on photos of VOC's size. The learning rates
# change no time, and are so low that random weights cannot diverge.
FULL = Workload(
    *(16, 16, (500, 375), 40),
    settings={"propose.top": 300, "finetune.rate": 1e-7, "train.rate": 1e-7},
    stand_ins={},
)


class Finished(NamedTuple):
    summary: dict  # what --json printed
    settings: Settings
    workload: Workload
    voc: Path
    out: Path
    cache: Path


def run(recipe, workload, inputs, folder, device, precision="auto", tweaks=None):
    """Run all the stages up to `evaluate` in `folder`. Images and weights are kept in `inputs`."""
    values = shrunk(recipe, workload) | (tweaks or {})
    values["features.backbone"] = str(random_weights(values["features.architecture"], inputs))
    if "fine.architecture" in values:
        values["fine.backbone"] = str(random_weights(values["fine.architecture"], inputs))
    voc, out, cache = generated_images(workload, inputs), folder / "run", folder / "cache"
    options = {"voc": voc, "out": out, "cache": cache, "device": device, "precision": precision}
    arguments = [f"--{name}={value}" for name, value in options.items()]
    arguments += [f"--set={key}={value}" for key, value in values.items()]
    with redirect_stdout(printed := StringIO()):
        main(["evaluate", f"--recipe={recipe}", "--json", *arguments], standalone_mode=False)
    settings = resolve(read_recipe(recipe) | values)
    return Finished(json.loads(printed.getvalue()), settings, workload, voc, out, cache)


def shrunk(recipe, workload):
    """The settings to lay over the recipe."""
    settings = resolve(read_recipe(recipe))
    architecture = settings.features.backbone.partition(".")[0]
    values = {"features.architecture": architecture, "images.detail": 1}
    for section in ("finetune", "train"):
        values |= {f"{section}.epochs": 0, f"{section}.min_steps": workload.steps}
    if settings.is_two_stream:
        values["fine.architecture"] = settings.fine.backbone.partition(".")[0]
    if settings.data.partly_labelled:
        values["data.partly_labelled"] = "partly"
    if settings.segment.enabled and settings.features.reads_fc:
        # The regression over two fc layers would take a CPU core half a minute.
        values |= {"features.layer": "pool4", "features.pool4_grid": 2}
    values |= workload.settings | workload.stand_ins.get(architecture, {})
    if settings.is_two_stream:  # an untrained head's scores are all low
        values["detect.min_probability"] = min(settings.detect.min_probability, 0.002)
        if settings.fine.trains:  # It is then the model's only backbone.
            values["features.architecture"] = values["fine.architecture"]
    if settings.trains_rpn:  # its scores nearly tie too, so two devices' best few would differ
        values["propose.top"] = max(values["propose.top"], 100)
    return values


def generated_images(workload, inputs):
    root = inputs / "-".join(map(str, (workload.train, workload.test, *workload.image_wh)))
    if not (partly := root / "ImageSets" / "Main" / "partly.txt").exists():
        write_shapes(root, workload.train + PARTLY_LABELLED, workload.test, *workload.image_wh)
        ids = (train := partly.with_stem("train")).read_text().split()
        train.write_text("\n".join(ids[: workload.train]))
        partly.write_text("\n".join(ids[workload.train :]))
    return root


def random_weights(architecture, inputs):
    """A file of weights that pass the image on, so that a fault in any layer shows at the end."""
    if not (path := inputs / f"{architecture}.safetensors").exists():
        torch.manual_seed(0)
        build = timm.create_model if timm.is_model(architecture) else torchvision.models.get_model
        model = build(architecture)
        for layer in model.modules():
            if isinstance(layer, nn.Conv2d):  # the libraries' own start lets the signal die out
                nn.init.kaiming_normal_(layer.weight, a=0.5)
            if isinstance(layer, timm.layers.LayerScale):  # and this would switch the blocks off
                nn.init.ones_(layer.gamma)
        inputs.mkdir(parents=True, exist_ok=True)
        save_file(model.state_dict(), path)
    return path
