"""The commands that work on a run: the stages, `all`, `demo` and `status`."""

import json
import shlex
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import click

from rcnn.dataset import open_dataset
from rcnn.errors import RcnnError
from rcnn_cli import tables
from rcnn_cli.config import Config
from rcnn_cli.options import DEMO_OUT, Options, run_options
from rcnn_cli.recipe import absolute
from rcnn_cli.running import SHARDED, introduce, run_shard, run_to, summary
from rcnn_cli.terminal import Terminal, shown
from stages.pipeline import Outcome, Pipeline

DEMO_IMAGES = 60, 30


def _stage_command(name: str, target: str, purpose: str) -> click.Command:
    @click.command(name, help=purpose)
    @run_options
    @click.pass_obj
    def command(terminal: Terminal, **given: Any) -> None:
        options = Options(**given)
        if name == "all" and options.wants_demo:
            _run_demo(options, terminal)
        else:
            (run_shard if options.shard and name in SHARDED else run_to)(target, options, terminal)

    return command


@click.command()
@run_options
@click.option("--results", metavar="PATH", help="Score these result files, or this submission.")
@click.pass_obj
def evaluate(terminal: Terminal, results: str | None, **given: Any) -> None:
    """Score the detections by the VOC devkit's rule."""
    options = Options(**given)
    if not results:
        run_to("evaluate", options, terminal)
        return
    if not options.voc:
        raise click.UsageError("--results needs --voc, for the annotations.")
    from stages.foreign_results import score_foreign_results

    # Only a run that is named lends its settings, such as data.rename.
    started, config = time.perf_counter(), options.config(None if options.out else Config())
    dataset = open_dataset(config.voc[0])
    metrics = score_foreign_results(
        absolute(results), dataset, config.test_split, config.settings()
    )
    terminal.show(tables.ap_table(metrics), options.as_json)
    if options.as_json:
        outcome = Outcome("evaluate", 1, 0, time.perf_counter() - started, metrics)
        click.echo(json.dumps(summary([outcome])))


@click.command()
@run_options
@click.pass_obj
def status(terminal: Terminal, **given: Any) -> None:
    """Tell which stages are fresh, and why the others are not.

    Options given here are not remembered, so --set shows what a tweak would cost.
    """
    options = Options(**given)
    config = options.config()
    run = options.run(config, terminal)
    introduce(run, config, terminal)
    statuses = Pipeline(run).status()
    terminal.show(tables.status_lines(statuses), options.as_json)
    if earlier := run.directory.earlier_models():
        terminal.show(tables.earlier_models_text(earlier), options.as_json)
    if options.as_json:
        stages = {
            stage: {"fresh": fresh, "cached": cached, "total": total, "reasons": reasons}
            for stage, fresh, cached, total, reasons in statuses
        }
        click.echo(json.dumps({"stages": stages, "earlier_models": earlier}))


@click.command()
@run_options
@click.pass_obj
def demo(terminal: Terminal, **given: Any) -> None:
    """Generate a small dataset and run everything on it, in data/demo."""
    options = Options(**given)
    if options.voc:
        raise click.UsageError("The demo makes its own dataset. Use `rcnn all` with --voc.")
    _run_demo(options, terminal)


def _run_demo(options: Options, terminal: Terminal) -> None:
    options.out = options.out or DEMO_OUT
    (config := options.config()).settings()
    shapes = options.folder / "shapes"
    if config.voc and not _is_demos(config, shapes):
        raise RcnnError(
            f"{shown(options.folder)} holds a run on {config.voc[0]}, which the demo would take "
            "over. Choose another --out, or continue that run with `rcnn all`."
        )
    if not shapes.exists():
        from rcnn.dataset.shapes import write_shapes

        options.folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=options.folder) as staging:
            write_shapes(Path(staging, "shapes"), *DEMO_IMAGES)
            Path(staging, "shapes").rename(shapes)
    options.voc = (str(shapes),)
    run_to("report", options, terminal)

    program = shown(Path(sys.argv[0])) if sys.argv[0].endswith("rcnn") else "rcnn"
    photo = Path(str(open_dataset(shapes).images[-1].image_path))
    model, drawn = (shown(options.folder / name) for name in ("model", "drawn"))
    example = shlex.join([program, "predict", model, shown(photo), "--draw", drawn])
    terminal.say(f"To see it at work:\n  {example}")


def _is_demos(config: Config, shapes: Path) -> bool:
    """The demo's dataset lies in its run directory, even where that was copied from elsewhere."""
    places = shapes.resolve(), Path(config.out, shapes.name).resolve()
    return all(Path(voc).resolve() in places for voc in config.voc)


COMMANDS = [
    _stage_command("all", "report", "Train a detector, score it and write the report."),
    _stage_command("propose", "propose", "Find candidate boxes, and report their recall."),
    _stage_command("finetune", "finetune", "Fine-tune R-CNN's or SPPnet's network on regions."),
    _stage_command("extract", "extract", "Store the CNN's features of every region or image."),
    _stage_command("train-svm", "train-svm", "Train one SVM per class on mined negatives."),
    _stage_command("train-bbox", "train-bbox", "Fit the box regressors."),
    _stage_command("train", "train", "Train Fast or Faster R-CNN, or else SVMs and regressors."),
    _stage_command("detect", "detect", "Write the result files and the model."),
    evaluate,
    _stage_command("report", "report", "Write report.html: where the detector fails, and why."),
    status,
    demo,
]
