"""`make gpu-check` in small: it passes on a CPU, and fails on a device that computes wrongly."""

import json

import pytest
import torch

from benchmarks.gpu_check import __main__ as command
from benchmarks.gpu_check.agreement import agreements
from benchmarks.gpu_check.rates import time_stages
from benchmarks.gpu_check.workloads import FULL, RECIPES, run, shrunk
from rcnn.modeling.two_stream.edge_head import EdgeHead
from rcnn.settings.recipes import read_recipe, resolve
from rcnn.training.optimiser import Optimiser
from tests.tiny_recipes import TINY


@pytest.fixture(autouse=True)
def brief_baselines(monkeypatch):
    monkeypatch.setattr("benchmarks.gpu_check.baselines.SECONDS", 0.01)


def test_the_command_reports_a_failed_recipe_and_goes_on(tmp_path, monkeypatch):
    unknown = {"alexnet": {"features.architecture": "no_such_network"}}
    monkeypatch.setattr(command, "SMALL", TINY._replace(stand_ins=TINY.stand_ins | unknown))
    monkeypatch.setenv("OUT", str(tmp_path))
    assert command.main(["--device=cpu", "--recipe=rcnn", "--recipe=paper-segment"]) == 1

    results = json.loads((tmp_path / "gpu-check.json").read_text())
    assert len(results["failures"]) == 2
    assert all(
        "paper-segment" in each and "no_such_network" in each for each in results["failures"]
    )
    stages = results["recipes"]["rcnn"]["stages"]
    assert [*stages] == ["propose", "extract", "train-svm", "train-bbox", "detect", "evaluate"]
    assert min(stages["extract"][key] for key in ("rate", "bare_network", "plain_loop")) > 0
    assert "train-bbox" in (tmp_path / "gpu-check.txt").read_text()


def test_auto_without_an_accelerator_fails(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: None)
    with pytest.raises(SystemExit, match="no accelerator"):
        command.main(["--to", str(tmp_path)])


@pytest.mark.parametrize(
    "recipe, with_baselines",
    [("paper-rcnn", {"finetune", "extract"}), ("paper-faster", {"train", "propose", "detect"})],
)
def test_the_stages_that_run_the_backbone_get_baselines(tmp_path, recipe, with_baselines):
    rates = time_stages(recipe, "cpu", tmp_path / "inputs", tmp_path, TINY)
    assert {name for name, r in rates.items() if r.bare_network and r.plain_loop} == with_baselines


def test_an_accelerators_workload_suits_every_recipe_and_runs(tmp_path):
    for recipe in RECIPES:
        assert resolve(read_recipe(recipe) | shrunk(recipe, FULL)).propose.top == 300
    brief = FULL._replace(train=2, test=1, steps=1)
    assert time_stages("faster", "cpu", tmp_path / "inputs", tmp_path, brief)["extract"].plain_loop


def mirror_features(monkeypatch):
    monkeypatch.setattr(
        "rcnn.modeling.features.maps.finite", lambda maps, _: maps[..., ::-1].copy()
    )


def learn_nothing(monkeypatch):
    real = Optimiser.step
    monkeypatch.setattr(Optimiser, "step", lambda self, share: real(self, 0))


def shift_boxes(monkeypatch):
    real = EdgeHead.forward

    def forward(self, *arguments):
        edges = real(self, *arguments)
        return edges._replace(boxes=edges.boxes + 3 * (not self.training))

    monkeypatch.setattr(EdgeHead, "forward", forward)


@pytest.mark.parametrize(
    "recipe, plant, stages",
    [
        ("spp", mirror_features, {"extract", "train-svm", "train-bbox"}),
        ("segment", mirror_features, {"extract", "train-overlap"}),
        ("fast", learn_nothing, {"train"}),
        ("paper-faster", learn_nothing, {"train"}),
        ("paper-rcnn", learn_nothing, {"finetune"}),
        ("fast", shift_boxes, {"detect"}),
    ],
)
def test_a_planted_fault_is_a_disagreement(tmp_path, monkeypatch, recipe, plant, stages):
    def run_in(name):
        return run(recipe, TINY, tmp_path / "inputs", tmp_path / name, "cpu", "fp32")

    reference = run_in("reference")
    assert max(each.difference for each in agreements(reference, reference).values()) < 1e-6
    plant(monkeypatch)
    found = {name: each._asdict() for name, each in agreements(reference, run_in("wrong")).items()}
    failures = command.failures({"recipes": {recipe: {"stages": found, "errors": []}}})
    assert all(any(f"CPU in {stage}," in each for each in failures) for stage in stages), found
