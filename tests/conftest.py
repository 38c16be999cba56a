import gc
import os
from pathlib import Path

import pytest
import torch
import torchvision

from tests.project import Project, write_template


@pytest.fixture(scope="session")
def template(tmp_path_factory):
    """A project with one finished run."""
    root = tmp_path_factory.mktemp("template")
    write_template(root)
    Project(root).start()
    gc.freeze()  # or every command that lets go of a network searches all of torch for garbage
    yield root
    gc.unfreeze()


@pytest.fixture
def project(template, tmp_path):
    """A private copy of the template, whose run is up to date."""
    return Project.copy_of(template, tmp_path / "project")


@pytest.fixture(scope="session")
def alexnet(tmp_path_factory):
    """A file of random weights, which show that a recipe runs and no more."""
    torch.manual_seed(0)
    path = tmp_path_factory.mktemp("weights") / "alexnet.pth"
    torch.save(torchvision.models.alexnet().state_dict(), path)
    return path


@pytest.fixture(scope="session")
def real_data():
    """The folder that holds voc07/, bccd/ and voc07-scoring.tar.xz."""
    if not os.environ.get("RCNN_TEST_DATA"):
        pytest.skip("RCNN_TEST_DATA names no real data")
    return Path(os.environ["RCNN_TEST_DATA"])
