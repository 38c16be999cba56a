"""`rcnn demo`: the whole pipeline on generated images."""

import shlex
import sys
import tempfile
from pathlib import Path

import click

from rcnn.data.dataset import open_dataset
from rcnn.errors import RcnnError
from rcnn_cli.options import DEMO_OUT, Options, run_options
from rcnn_cli.output.terminal import Terminal
from rcnn_cli.running import run_to
from stages.console import shown
from stages.engine.config import Config

DEMO_IMAGES = 60, 30  # to train and to test on


@click.command()
@run_options
def demo(options: Options, terminal: Terminal) -> None:
    """Generate a small dataset and run everything on it, in data/demo."""
    if options.voc:
        raise click.UsageError("The demo makes its own dataset. Use `rcnn all` with --voc.")
    run_demo(options, terminal)


def run_demo(options: Options, terminal: Terminal) -> None:
    """Generate the dataset unless it exists, run every stage, and suggest a `predict` command."""
    options.out = options.out or DEMO_OUT
    (config := options.config()).settings()  # This refuses bad settings before anything is written.
    shapes = options.folder / "shapes"
    if config.voc and not _is_demos(config, shapes):
        raise RcnnError(
            f"{shown(options.folder)} holds a run on {config.voc[0]}, which the demo would take "
            "over. Choose another --out, or continue that run with `rcnn all`."
        )
    if not shapes.exists():
        from rcnn.data.demo_shapes import write_shapes

        options.folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=options.folder) as staging:
            write_shapes(Path(staging, "shapes"), *DEMO_IMAGES)
            Path(staging, "shapes").rename(shapes)
    options.voc = (str(shapes),)
    run_to(options, terminal, "report")

    program = shown(Path(sys.argv[0])) if sys.argv[0].endswith("rcnn") else "rcnn"
    photo = Path(str(open_dataset(shapes).images[-1].image_path))
    model, drawn = (shown(options.folder / name) for name in ("model", "drawn"))
    example = shlex.join([program, "predict", model, shown(photo), "--draw", drawn])
    terminal.say(f"To see it at work:\n  {example}")


def _is_demos(config: Config, shapes: Path) -> bool:
    """Tell whether the run is on the demo's dataset, even if it was copied from elsewhere."""
    places = shapes.resolve(), Path(config.out, shapes.name).resolve()
    return all(Path(voc).resolve() in places for voc in config.voc)
