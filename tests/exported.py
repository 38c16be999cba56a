"""Exporting a model, and running the manual's lines on the file where there is no torch."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime

from tests.project import rcnn_json

MANUAL = Path(__file__).parents[1] / "docs" / "export.md"


def exported(model, folder):
    folder.mkdir()
    rcnn_json("export", model, "--to", folder / "detector.onnx")
    return onnxruntime.InferenceSession(folder / "detector.onnx")


def printed_by_the_manuals_lines(folder, photo):
    """Only numpy, ONNX Runtime and Pillow can be imported."""
    for name in ("numpy", "numpy.libs", "onnxruntime", "PIL", "pillow.libs"):
        (folder / name).symlink_to(Path(np.__file__).parents[1] / name)
    shutil.copy(photo, folder / "photo.jpg")
    program = re.search(r"```python\n(.+?)```", MANUAL.read_text("utf-8"), re.DOTALL)[1]
    assert len(program.splitlines()) <= 10
    program += "import importlib.util\nassert not importlib.util.find_spec('torch')"
    printed = subprocess.check_output([sys.executable, "-SE", "-c", program], cwd=folder, text=True)
    return [(name, *map(float, rest)) for name, *rest in map(str.split, printed.splitlines())]
