"""Writing and reading the `model/` folder, which holds a whole model and no code."""

import json
import math
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from rcnn.arrays import Array
from rcnn.errors import RcnnError
from rcnn.files import remembered_sha256
from rcnn.inference.model_folder import (
    BACKBONE,
    DESCRIPTION,
    FILES,
    FINE_BACKBONE,
    HEADS,
    PROPOSER,
    TRAINED_ON,
    find_model,
)
from rcnn.settings import Settings
from rcnn.settings.conflicts import validated

FORMAT = 4  # Earlier formats have fewer kinds of head and settings, and calibrate only SVMs.

# Each `head.method` has a tensor with a bias per class. The number counts its background entries.
CLASS_BIASES = {
    "svm": ("svms.bias", 0),
    "softmax": ("softmax.bias", 1),
    "fast-rcnn": ("head.scores.bias", 1),
}


class Model(NamedTuple):
    """The contents of a `model/` folder. The backbone's weights stay on disk in `folder`."""

    folder: Path
    classes: list[str]
    tensors: dict[str, Array]
    settings: Settings


def save_model(
    folder: Path,
    backbone_files: Sequence[str],
    classes: list[str],
    tensors: dict[str, Array],
    settings: Settings,
    trained_on: Iterable[str] = (),
    proposer: Path | None = None,
) -> None:
    """Create `folder`, and write into it everything that is needed to run the model elsewhere.

    A second of the `backbone_files` is the fine stream's.
    `trained_on` holds the digests of the training images, which are kept if the model has an RPN.
    `proposer` is the folder of another model whose RPN gives this one its proposals.
    """
    folder.mkdir()
    backbones = dict(zip((BACKBONE, FINE_BACKBONE), backbone_files, strict=False))
    for name, source in backbones.items():
        shutil.copyfile(source, folder / name)
    (folder / HEADS).write_bytes(save({k: np.ascontiguousarray(v) for k, v in tensors.items()}))
    # Paths would mean nothing on another machine, and a model is the same however it is scored.
    portable = settings.model_dump(exclude={"data", "evaluate", "report"})
    portable["features"] |= {"backbone": BACKBONE, "architecture": ""}
    portable["fine"] |= {
        "backbone": FINE_BACKBONE * (FINE_BACKBONE in backbones),
        "architecture": "",
    }
    portable["propose"]["file"] = PROPOSER if proposer else ""
    if settings.propose.method == "mat":
        portable["propose"]["method"] = "selective-search"
    if math.isinf(settings.detect.min_score):  # JSON cannot represent infinity.
        portable["detect"]["min_score"] = "-inf"
    digests = {name: remembered_sha256(folder / name) for name in (*backbones, HEADS)}
    description = {"format": FORMAT, "classes": classes, "settings": portable, "sha256": digests}
    (folder / DESCRIPTION).write_text(json.dumps(description, indent=2) + "\n")
    if "rpn.hidden.bias" in tensors:
        (folder / TRAINED_ON).write_text("".join(f"{digest}\n" for digest in sorted(trained_on)))
    if proposer:
        (folder / PROPOSER).mkdir()
        optional = [FINE_BACKBONE] if (proposer / FINE_BACKBONE).exists() else []
        for name in (*FILES, TRAINED_ON, *optional):
            shutil.copyfile(proposer / name, folder / PROPOSER / name)


def load_model(path: Path) -> Model:
    """Read and verify a model, given its folder or the run directory that holds it."""
    folder = find_model(path)
    with reporting_damage(folder):
        description = json.loads((folder / DESCRIPTION).read_bytes())
        if description["format"] > FORMAT:
            raise RcnnError(f"{folder} was written by a newer rcnn. Upgrade to open it.")
        for name in description.get("sha256", {}).keys() & {BACKBONE, FINE_BACKBONE, HEADS}:
            if remembered_sha256(folder / name) != description["sha256"][name]:
                raise ValueError(f"{name} is not the file that was saved")
        classes, tensors = description["classes"], load_file(folder / HEADS)
        settings = validated(description["settings"])
        if len(classes) != _scored_classes(tensors, settings):
            raise ValueError("its class list does not match the number of classes it scores")
        return Model(folder, classes, tensors, settings)


def _scored_classes(tensors: dict[str, Array], settings: Settings) -> int:
    if settings.segment.enabled:
        return len(tensors[f"{settings.segment.features}.bias"])
    name, backgrounds = CLASS_BIASES[settings.head.method]
    return len(tensors[name]) - backgrounds


@contextmanager
def reporting_damage(folder: Path) -> Iterator[None]:
    """Turn any error from reading a model's files into an `RcnnError` that names its folder."""
    try:
        yield
    except (OSError, ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
        raise RcnnError(f"The model in {folder} is damaged: {error}. Copy it again.") from error
