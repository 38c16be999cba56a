import gc
import logging
import os
from pathlib import Path

import pytest
import torch
import torchvision

from tests.project import Project, write_template

# Pytest would give this logger a handler, and torch would then describe every step of a trace.
logging.getLogger("torch.__trace").propagate = True


@pytest.fixture(scope="session", autouse=True)
def environment(tmp_path_factory):
    """A trace takes many seconds, so networks run in torch but in the tests marked `onnx`.

    All the test processes share a folder of graphs, apart from the user's own.
    """
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RCNN_GRAPHS", str(shared / "graphs"))
        patch.setenv("RCNN_RUNTIME", "torch")
        patch.setattr(os, "fsync", lambda _: None)  # No test cuts the power.
        yield


@pytest.fixture(autouse=True)
def runtime(request, monkeypatch):
    if request.node.get_closest_marker("onnx"):
        monkeypatch.delenv("RCNN_RUNTIME")


@pytest.fixture(scope="session")
def template(tmp_path_factory, environment):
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
