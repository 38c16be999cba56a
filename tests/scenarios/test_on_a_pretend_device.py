"""Every recipe on a pretend accelerator, and proof that the pretence catches what it should."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch.nn import functional

from benchmarks.gpu_check.workloads import RECIPES, run
from rcnn import Detector, Segmenter, read_image
from rcnn.runtime.in_torch import InTorch
from tests.pretend_device import NAME, DeviceFault, pretend_device
from tests.project import FASTER, computed, rcnn_json, sets
from tests.tiny_recipes import TINY


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    return tmp_path_factory.mktemp("inputs")


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    """The forecast's trial runs a whole batch, and an accelerator's takes a CPU a long time."""
    monkeypatch.setattr("rcnn.modeling.features.warped.GPU_BATCH_PIXELS", 0)


@pytest.mark.parametrize("recipe", RECIPES)
def test_every_recipe_and_its_model_keep_to_the_devices_rules(recipe, inputs, tmp_path):
    with pretend_device() as device:
        finished = run(recipe, TINY, inputs, tmp_path, NAME)
        assert len(device.threads) == 1
        assert computed(finished.summary).keys() == finished.summary["stages"].keys()
        image = read_image(finished.voc / "JPEGImages" / "000000.jpg")
        if finished.settings.segment.enabled:
            assert Segmenter.load(finished.out, NAME)(image).labels.shape == image.shape[:2]
        else:
            assert Detector.load(finished.out, NAME)(image, 0).names


def test_so_do_units_a_borrowed_rpn_and_a_softmax(project):
    on_device = "--out", project.out, "--device", NAME
    with pretend_device() as device:
        rcnn_json(*project.arguments("-rpn"), *FASTER, "--device", NAME)
        borrowed = sets("propose.method=rpn", f"propose.file={project.out}-rpn", "propose.top=8")
        tuned = "enabled=true", "epochs=0", "min_steps=2", "regions=8"
        softmax = sets(
            "head.method=softmax", "features.layer=fc7", *(f"finetune.{t}" for t in tuned)
        )
        assert "detect" in computed(rcnn_json("detect", *on_device, *borrowed, *softmax))
        assert rcnn_json("units", *on_device, "--layer=pool5", "0")
        photos = project.image(1), project.image(2)
        assert len(rcnn_json("predict", project.out, *photos, "--device", NAME)) == 2
    assert len(device.threads) == 1


def test_a_mixing_planted_on_a_worker_thread_fails_the_recipe(inputs, tmp_path, monkeypatch):
    monkeypatch.setattr(InTorch, "upload", lambda self, values: torch.as_tensor(values))
    with pretend_device(), pytest.raises(DeviceFault, match="conv2d mixes devices"):
        run("spp", TINY, inputs, tmp_path, NAME)


@pytest.mark.parametrize(
    "fault, message",
    [
        (lambda there: there + torch.ones(3), "mixes"),
        (lambda there: torch.cat([there[0], there.cpu()[0]]), "mixes"),
        (lambda there: torch.ones(3)[there[0].long()], "mixes"),
        (lambda there: torch.zeros(()).add_(there.sum()), "mixes"),
        (lambda there: torch.nn.Linear(3, 1)(there), "mixes"),
        (lambda there: torch.nn.Linear(3, 1).to(NAME)(torch.ones(3)), "mixes"),
        (lambda there: torch.rand(1, device=NAME, generator=torch.Generator()), "mixes"),
        (lambda there: (there * 2).T.numpy(), "on the CPU"),
        (lambda there: torch.as_tensor(np.ones(3), device=NAME), "float64"),
        (lambda there: functional.adaptive_avg_pool2d(there[None], 2), "divisible"),
        (lambda there: ThreadPoolExecutor(1).submit(there.sum).result(), "Several threads"),
    ],
)
def test_the_pretend_device_refuses_what_a_real_one_would(fault, message):
    with pretend_device(), pytest.raises(DeviceFault, match=message):
        fault(torch.ones(3, 3).to(NAME))


def test_the_pretend_device_allows_what_a_real_one_would():
    with pretend_device():
        there = (here := torch.arange(3.0)).to(NAME)
        assert (here.device.type, there.device.type) == ("cpu", NAME)
        assert (there[torch.tensor([2, 0])] * torch.tensor(2.0)).cpu().numpy().tolist() == [4, 0]
        assert torch.zeros(3).copy_(there).numpy().tolist() == [0, 1, 2]
