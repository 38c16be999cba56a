"""The `model/` folder: three files that hold a whole detector and no code."""

import json
import math
import shutil
from collections import defaultdict
from pathlib import Path

from pydantic import ValidationError
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from rcnn.arrays import Array
from rcnn.detection import Heads, Sigmoids
from rcnn.errors import RcnnError
from rcnn.features.regions import Linear
from rcnn.settings import Settings

FORMAT = 1
DESCRIPTION, BACKBONE, HEADS = "model.json", "backbone.safetensors", "heads.safetensors"


def save_parts(path: Path, **parts: Linear | Sigmoids | None) -> None:
    """Tensors named as in "svms.weights"."""
    tensors = {
        f"{name}.{field}": array.copy(order="C")
        for name, part in parts.items()
        if part is not None
        for field, array in part._asdict().items()
    }
    path.write_bytes(save(tensors))


def load_heads(classes: list[str], *paths: str | Path, svms: str = "svms") -> Heads:
    parts: dict[str, dict[str, Array]] = defaultdict(dict)
    for path in paths:
        for key, array in load_file(path).items():
            name, _, field = key.partition(".")
            parts[name][field] = array
    regressors = Linear(**parts["regressors"]) if "regressors" in parts else None
    sigmoids = Sigmoids(**parts["sigmoids"]) if "sigmoids" in parts else None
    return Heads(classes, Linear(**parts[svms]), regressors, sigmoids)


def save_model(folder: Path, backbone_file: str, heads: Heads, settings: Settings) -> None:
    folder.mkdir()
    shutil.copyfile(backbone_file, folder / BACKBONE)
    save_parts(
        folder / HEADS, svms=heads.svms, regressors=heads.regressors, sigmoids=heads.sigmoids
    )
    # Paths would mean nothing on another machine, and a model is the same however it is scored.
    portable = settings.model_dump(exclude={"data", "evaluate"})
    portable["features"] |= {"backbone": BACKBONE, "architecture": ""}
    if settings.propose.method == "mat":
        portable["propose"] |= {"method": "selective-search", "file": ""}
    if math.isinf(settings.detect.min_score):  # JSON has no such number
        portable["detect"]["min_score"] = "-inf"
    description = {"format": FORMAT, "classes": heads.classes, "settings": portable}
    (folder / DESCRIPTION).write_text(json.dumps(description, indent=2) + "\n")


def load_model(path: Path) -> tuple[Path, Heads, Settings]:
    """The backbone's file, the heads and the settings of a model folder, or of a run's."""
    folder = path / "model" if (path / "model" / DESCRIPTION).is_file() else path
    if not (folder / DESCRIPTION).is_file():
        for old in (path / "previous" / "model", path.parent / "previous" / path.name):
            if (old / DESCRIPTION).is_file():
                raise RcnnError(
                    f"The run's model went out of date and is now in {old}. "
                    "Use that, or run `rcnn detect` for a new one."
                )
        raise RcnnError(
            f"There is no {DESCRIPTION} in {path}. Give a model/ folder from `rcnn detect`."
        )
    try:
        description = json.loads((folder / DESCRIPTION).read_bytes())
        if description["format"] > FORMAT:
            raise RcnnError(f"{folder} was written by a newer rcnn. Upgrade to open it.")
        heads = load_heads(description["classes"], folder / HEADS)
        if len(heads.classes) != len(heads.svms.bias):
            raise ValueError("it has more or fewer classes than SVMs")
        return folder / BACKBONE, heads, Settings.model_validate(description["settings"])
    except (OSError, ValueError, KeyError, TypeError, SafetensorError, ValidationError) as error:
        raise RcnnError(f"The model in {folder} is damaged: {error}. Copy it again.") from error
