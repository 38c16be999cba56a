"""The repository's own rules: layers, the Makefile, the generated docs."""

import ast
import os
import pkgutil
import re
import shutil
import subprocess
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

from docs.settings_page import page

ROOT = Path(__file__).parent.parent


SOURCES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for package in ("rcnn", "stages", "rcnn_cli")
    for path in (ROOT / package).rglob("*.py")
}
# A module may import from its own layer and from those before it.
LAYERS = """
    rcnn.errors rcnn.files rcnn.arrays rcnn.text | rcnn.settings | rcnn.runtime | rcnn.ops
    | rcnn.data | rcnn.proposals | rcnn.modeling | rcnn.evaluation | rcnn.training
    | rcnn.segmentation | rcnn.inference | rcnn
    | stages stages.console | stages.cache | stages.data | stages.engine
    | stages.propose stages.extract | stages.train | stages.detect | stages.evaluate | stages.report
    | stages.segmentation | stages.plan | stages.run stages.units | stages.advice stages.comparison
    | stages.executors | stages.pipeline stages.request | stages.running | stages.python_api
    | rcnn_cli.output | rcnn_cli rcnn_cli.options rcnn_cli.guards rcnn_cli.running
    rcnn_cli.predicting
    | rcnn_cli.commands | rcnn_cli.main rcnn_cli.__main__
"""
FRONT_DOOR = "rcnn", "stages.python_api"  # Only `rcnn.train` and its reader reach upwards.


@cache
def imports_of(module):
    """All that it imports anywhere, inside functions and for type checking too."""
    found = set()
    for node in ast.walk(ast.parse(SOURCES[module].read_text("utf-8"))):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            members = (f"{node.module}.{alias.name}" for alias in node.names)
            found |= {member if member in SOURCES else node.module for member in members}
    return found


def test_imports_go_one_way():
    layers = {name: n for n, names in enumerate(LAYERS.split("|")) for name in names.split()}
    layer = {module: layers[".".join(module.split(".")[:2])] for module in SOURCES}
    edges = [(module, other) for module in SOURCES for other in imports_of(module) & SOURCES.keys()]
    assert len(edges) > 500
    assert [(module, other) for module, other in edges if layer[other] > layer[module]] == [
        FRONT_DOOR
    ]
    assert all(module.startswith("rcnn_cli") for module in SOURCES if "click" in imports_of(module))


def test_there_is_no_import_circle():
    TopologicalSorter({module: imports_of(module) for module in SOURCES}).prepare()


def test_every_deferred_function_exists():
    texts = (path.read_text("utf-8") for path in SOURCES.values())
    names = [name for text in texts for name in re.findall(r'deferred\(\s*"(.+?)"', text)]
    assert len(names) > 40 and all(callable(pkgutil.resolve_name(name)) for name in names)


def test_the_settings_page_is_current():
    assert (ROOT / "docs" / "settings.md").read_text("utf-8") == page(), "run `make docs`"


@pytest.fixture
def make(tmp_path):
    """Runs the Makefile beside an `rcnn` that prints its arguments."""
    for name in ("Makefile", "setup.cfg", "pyproject.toml", ".python-version"):
        shutil.copy(ROOT / name, tmp_path)
    program = tmp_path / ".venv" / "bin" / "rcnn"
    program.parent.mkdir(parents=True)
    program.write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    program.chmod(0o755)
    (tmp_path / ".venv" / ".installed").touch()

    def run(*arguments):
        place = {"cwd": tmp_path, "env": {"PATH": os.environ["PATH"]}}
        return subprocess.check_output(
            ["make", *arguments], stderr=subprocess.STDOUT, text=True, **place
        ).splitlines()

    return run


def test_make_passes_values_as_text(make):
    odd = "my photos/$(x) 'a' \"b\" `c`;*"
    expected = ["all", "--or-demo", "--voc", odd, "--workers", "2", "--set=svm.c=0.01", "--set=a=*"]
    assert make("all", f"VOC={odd}", "WORKERS=2", "SET=svm.c=0.01 a=*") == expected


def test_make_leaves_it_to_the_command_whether_there_is_a_run(make):
    assert make("all", "OUT=~/x") == ["all", "--or-demo", "--out", "~/x"]
    assert make("detect", "CUDA_VISIBLE_DEVICES=1") == ["detect", "--or-demo"]


@pytest.mark.parametrize("name", ["voc", "VOC_DIR", "svm.c"])
def test_make_names_a_mistyped_variable(make, name):
    with pytest.raises(subprocess.CalledProcessError) as failure:
        make("all", f"{name}=x")
    assert f"There is no variable {name}." in failure.value.output
