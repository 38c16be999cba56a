"""A run directory and its model, as version 0.1.0 wrote them for the template's data.

The backbone's file is left out for its size. It is the template's own, which is seeded.
"""

import json
import shutil
from pathlib import Path

import pytest

from tests.project import contents, rcnn_json

STORED = Path(__file__).with_name("format-1")


@pytest.fixture
def old(project):
    backbone = (project.out / "model" / "backbone.safetensors").read_bytes()
    shutil.rmtree(project.out)
    shutil.copytree(STORED, project.out)
    (project.out / "model" / "backbone.safetensors").write_bytes(backbone)
    config = project.out / "config.toml"
    config.write_text(config.read_text().replace('"/project/', f'"{project.root}/'))
    return project


def test_its_model_finds_what_it_found(old):
    assert json.loads((old.out / "model" / "model.json").read_text())["format"] == 1
    old.assert_the_model_repeats_the_run()


def test_it_compares_and_goes_on_with_nothing_lost(old):
    model, stored = contents(old.out / "model"), json.loads((old.out / "metrics.json").read_text())
    assert rcnn_json("compare", old.out)[0]["map"] == pytest.approx(stored["map"])
    assert old.run("all", "--precision=fp32")["ap"] == pytest.approx(stored["ap"], abs=0.02)
    assert contents(old.out / "previous" / "model") == model
