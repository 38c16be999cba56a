"""The repository's own rules: layers, the Makefile, the generated docs."""

import ast
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from docs.settings_page import page

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize(
    "package, forbidden",
    [("rcnn", {"stages", "rcnn_cli", "click"}), ("stages", {"rcnn_cli", "click"})],
)
def test_imports_go_one_way(package, forbidden):
    imported = set()
    for path in (ROOT / package).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                imported |= {alias.name.split(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module.split(".")[0])
    assert "rcnn" in imported and not imported & forbidden


def test_the_settings_page_is_current():
    assert (ROOT / "docs" / "settings.md").read_text("utf-8") == page(), "run `make docs`"


@pytest.fixture
def make(tmp_path):
    """Runs the Makefile beside an `rcnn` that prints its arguments."""
    for name in ("Makefile", "setup.cfg", "pyproject.toml"):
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
