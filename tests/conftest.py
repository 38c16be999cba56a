import os
from pathlib import Path

import pytest
import timm
import torch
from safetensors.torch import save_file

from rcnn.dataset.shapes import write_shapes
from tests.project import Project

TINY_RECIPE = """
[propose]
mode = "single"
top = 40

[features]
backbone = "tiny.safetensors"
architecture = "test_resnet"
size = 64
padding = 8
"""


@pytest.fixture(scope="session")
def template(tmp_path_factory):
    """A small dataset, seeded weights and a recipe for them, with one finished run."""
    root = tmp_path_factory.mktemp("template")
    write_shapes(root / "voc", 12, 6, width=160, height=128)
    torch.manual_seed(0)
    model = timm.create_model("test_resnet", zero_init_last=False)
    save_file(model.state_dict(), root / "tiny.safetensors")
    (root / "tiny.toml").write_text(TINY_RECIPE)
    Project(root).start()
    return root


@pytest.fixture
def project(template, tmp_path):
    """A private copy of the template, whose run is up to date."""
    return Project.copy_of(template, tmp_path / "project")


@pytest.fixture(scope="session")
def real_data():
    """The folder that holds voc07/, bccd/ and voc07-scoring.tar.xz."""
    if not os.environ.get("RCNN_TEST_DATA"):
        pytest.skip("RCNN_TEST_DATA names no real data")
    return Path(os.environ["RCNN_TEST_DATA"])
