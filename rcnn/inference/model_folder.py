"""The file names in a `model/` folder, and how to find one. This module imports nothing heavy."""

from pathlib import Path

from rcnn.errors import RcnnError

FILES = DESCRIPTION, BACKBONE, HEADS = "model.json", "backbone.safetensors", "heads.safetensors"
FINE_BACKBONE = "fine-backbone.safetensors"  # Only a model with two streams has this.
TRAINED_ON = "trained-on.txt"  # Only a model with an RPN, which other runs may use, has this.
PROPOSER = "proposer"  # This folder is a copy of the model whose RPN supplies the proposals.


def find_model(path: Path) -> Path:
    """Return the model folder, given either that folder or the run directory that holds it."""
    folder = path / "model" if (path / "model" / DESCRIPTION).is_file() else path
    if (folder / DESCRIPTION).is_file():
        return folder
    for old in (path / "previous" / "model", path.parent / "previous" / path.name):
        if (old / DESCRIPTION).is_file():
            raise RcnnError(
                f"The run's model went out of date and is now in {old}. "
                "Use that, or run `rcnn detect` for a new one."
            )
    if (path / "config.toml").is_file():
        raise RcnnError(f"The run in {path} has no model yet. Run `rcnn detect --out {path}`.")
    raise RcnnError(
        f"There is no {DESCRIPTION} in {path}. Give a model/ folder from `rcnn detect`."
    )


def find_rpn_model(path: Path) -> Path:
    """Return the model folder that `propose.file` names, or raise if it has no RPN of its own."""
    if not ((folder := find_model(path)) / TRAINED_ON).is_file():
        raise RcnnError(
            f"The model in {folder} has no RPN of its own. "
            "Set propose.file to one that the faster recipe trained."
        )
    return folder
