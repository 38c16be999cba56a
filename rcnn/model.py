"""The `model/` folder: three files that hold a whole detector and no code."""

import json
import shutil
from pathlib import Path

from pydantic import ValidationError
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from rcnn.detection import Heads
from rcnn.errors import RcnnError
from rcnn.features.regions import Linear
from rcnn.settings import Settings

FORMAT = 1
DESCRIPTION, BACKBONE, HEADS = "model.json", "backbone.safetensors", "heads.safetensors"


def save_linears(path: Path, **linears: Linear | None) -> None:
    tensors = {
        f"{name}.{field}": array.copy(order="C")
        for name, linear in linears.items()
        if linear is not None
        for field, array in linear._asdict().items()
    }
    save_file(tensors, path)


def load_heads(classes: list[str], *paths: str | Path) -> Heads:
    tensors = {key: array for path in paths for key, array in load_file(path).items()}

    def linear(name: str) -> Linear:
        return Linear(tensors[f"{name}.weights"], tensors[f"{name}.bias"])

    regressors = linear("regressors") if "regressors.bias" in tensors else None
    return Heads(classes, linear("svms"), regressors)


def save_model(folder: Path, backbone_file: str, heads: Heads, settings: Settings) -> None:
    folder.mkdir()
    shutil.copyfile(backbone_file, folder / BACKBONE)
    save_linears(folder / HEADS, svms=heads.svms, regressors=heads.regressors)
    # Paths would mean nothing on another machine, and a model is the same however it is scored.
    portable = settings.model_dump(exclude={"evaluate"})
    portable["features"] |= {"backbone": BACKBONE, "architecture": ""}
    if settings.propose.method == "mat":
        portable["propose"] |= {"method": "selective-search", "file": ""}
    description = {"format": FORMAT, "classes": heads.classes, "settings": portable}
    (folder / DESCRIPTION).write_text(json.dumps(description, indent=2) + "\n")


def load_model(path: Path) -> tuple[Path, Heads, Settings]:
    """The backbone's file, the heads and the settings of a model folder, or of a run's."""
    folder = path / "model" if (path / "model" / DESCRIPTION).is_file() else path
    if not (folder / DESCRIPTION).is_file():
        raise RcnnError(
            f"There is no {DESCRIPTION} in {path}. Give the model/ folder that `rcnn detect` writes."
        )
    try:
        description = json.loads((folder / DESCRIPTION).read_bytes())
        if description["format"] > FORMAT:
            raise RcnnError(f"{folder} was written by a newer rcnn. Upgrade to open it.")
        heads = load_heads(description["classes"], folder / HEADS)
        return folder / BACKBONE, heads, Settings.model_validate(description["settings"])
    except (OSError, ValueError, KeyError, TypeError, SafetensorError, ValidationError) as error:
        raise RcnnError(f"The model in {folder} is damaged: {error}. Copy it again.") from error
