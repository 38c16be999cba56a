"""`rcnn export`: a trained detector as one ONNX file."""

from pathlib import Path

import click

from rcnn.errors import RcnnError
from rcnn.settings import Settings
from rcnn_cli.options import json_option
from rcnn_cli.output.terminal import Terminal

PRODUCER = b"\x12\x04rcnn"  # This field of an ONNX file follows its version.


@click.command()
@click.argument("model", type=Path)
@click.option("--to", "file", type=Path, metavar="FILE.onnx", required=True, help="The new file.")
@json_option
@click.pass_obj
def export(terminal: Terminal, model: Path, file: Path) -> None:
    """Write a detector as one file, which runs with ONNX Runtime and numpy alone."""
    _refuse_to_replace(file)

    from rcnn.inference.model import load_model

    stored = load_model(model)
    _refuse_unless_one_network(model, stored.settings)
    file.parent.mkdir(parents=True, exist_ok=True)
    terminal.say("Joining the model's parts into one graph, and checking it.")

    from rcnn.inference import export as exporting

    compared, size = exporting.export(stored, file), file.stat().st_size
    terminal.say(
        f"{file} ({size / 1e6:.0f} MB) agrees with the model on {compared} trial detections. "
        "docs/export.md shows how to run it."
    )
    terminal.show_json({"file": str(file), "bytes": size, "classes": stored.classes})


def _refuse_to_replace(file: Path) -> None:
    if file.suffix.lower() != ".onnx" or file.is_dir():
        raise RcnnError(f"--to takes the name of a file that ends in .onnx, not {file}.")
    if file.exists():
        with open(file, "rb") as opened:
            if (start := opened.read(16)) and PRODUCER not in start:
                raise RcnnError(f"{file} is not a file that rcnn exported. Choose another --to.")


def _refuse_unless_one_network(model: Path, settings: Settings) -> None:
    if settings.trains_rpn:
        return
    source = "another model's RPN" if settings.propose.method == "rpn" else "selective search"
    raise RcnnError(
        f"The model in {model} takes its regions from {source}, so it cannot be one graph. "
        "Train with --recipe faster, or faster-mobile, and export that."
    )
