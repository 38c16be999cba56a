"""The commands that work on a run: the stages, `all`, `demo` and `status`."""

import json
import os
import shlex
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from rcnn.dataset import open_dataset
from rcnn.errors import RcnnError
from rcnn_cli import tables
from rcnn_cli.config import LOG, Config
from rcnn_cli.options import Options, run_options
from rcnn_cli.recipe import absolute, parse_assignments, resolve
from rcnn_cli.terminal import Terminal
from stages.advice import recall_warnings
from stages.evaluate import score_folder
from stages.pipeline import Outcome, Pipeline
from stages.run import Run

DEMO_OUT = "data/demo"
DEMO_IMAGES = 60, 30


def run_to(target: str, options: Options, terminal: Terminal) -> None:
    """Bring `target` and all that it needs up to date, and report."""
    options.run(options.config(), terminal).samples  # noqa: B018  (a typo must create no folder)
    with _holding(options.folder):
        config = options.config()
        run = options.run(config, terminal)
        _introduce(run, config, terminal)
        pipeline = Pipeline(run)
        pipeline.prepare(target)
        config.save(run.out)
        terminal.start_log(run.out / LOG)
        outcomes = []
        for outcome in pipeline.bring_up_to_date(target):
            outcomes.append(outcome)
            terminal.say(tables.outcome_line(outcome))
            if outcome.stage in tables.TABLES and (outcome.computed or outcome.stage == target):
                terminal.show(tables.TABLES[outcome.stage](outcome.report), options.as_json)
    coverage = outcomes[0].report[run.train_split]
    for warning in recall_warnings(coverage, run.settings, run.detail):
        terminal.say(warning)
    if target in ("detect", "evaluate"):
        terminal.say(f"\nThe model and the results are in {_shown(run.out)}.")
    if options.as_json:
        click.echo(json.dumps(_summary(outcomes)))


@contextmanager
def _holding(out: Path) -> Iterator[None]:
    from filelock import FileLock, Timeout

    try:
        with FileLock(out / ".lock", blocking=False):
            yield
    except Timeout as error:
        raise RcnnError(
            f"Another rcnn command is working in {out}. Wait for it, or choose another --out."
        ) from error


def _introduce(run: Run, config: Config, terminal: Terminal) -> None:
    terminal.say(
        f"{_shown(run.voc)}: training on {run.train_split} ({len(run.train):,} images), "
        f"scoring on {run.test_split} ({len(run.test):,})."
    )
    changes = " ".join(f"{key}={value}" for key, value in config.differences().items())
    terminal.say(f"Recipe {config.recipe}{f', with {changes}' if changes else '.'}")


def _shown(path: Path) -> str:
    return min(str(path), os.path.relpath(path), key=len)


def _summary(outcomes: list[Outcome]) -> dict[str, Any]:
    stages = {
        o.stage: {"computed": o.computed, "reused": o.reused, "seconds": round(o.seconds, 3)}
        for o in outcomes
    }
    reports = {o.stage: o.report for o in outcomes if o.report}
    return {"stages": stages, **reports.pop("evaluate", {}), "reports": reports}


def _stage_command(name: str, target: str, summary: str) -> click.Command:
    @click.command(name, help=summary)
    @run_options
    @click.pass_obj
    def command(terminal: Terminal, **options: Any) -> None:
        run_to(target, Options(**options), terminal)

    return command


@click.command()
@run_options
@click.option("--results", metavar="DIR", help="Score these result files instead of the run's.")
@click.pass_obj
def evaluate(terminal: Terminal, results: str | None, **given: Any) -> None:
    """Score the detections by the VOC devkit's rule."""
    options = Options(**given)
    if not results:
        run_to("evaluate", options, terminal)
        return
    if not options.voc:
        raise click.UsageError("--results needs --voc, for the annotations.")
    started = time.perf_counter()
    rule = resolve(parse_assignments(options.assignments)).evaluate
    dataset = open_dataset(absolute(options.voc))
    split = options.test_split or dataset.default_splits()[1]
    metrics = score_folder(absolute(results), split, dataset.split(split), rule)
    terminal.show(tables.ap_table(metrics), options.as_json)
    if options.as_json:
        outcome = Outcome("evaluate", 1, 0, time.perf_counter() - started, metrics)
        click.echo(json.dumps(_summary([outcome])))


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
    _introduce(run, config, terminal)
    statuses = Pipeline(run).status()
    terminal.show(tables.status_lines(statuses), options.as_json)
    if options.as_json:
        stages = {
            stage: {"fresh": fresh, "cached": cached, "total": total, "reasons": reasons}
            for stage, fresh, cached, total, reasons in statuses
        }
        click.echo(json.dumps({"stages": stages}))


@click.command()
@run_options
@click.pass_obj
def demo(terminal: Terminal, **given: Any) -> None:
    """Generate a small dataset and run everything on it, in data/demo."""
    options = Options(**given)
    if options.voc:
        raise click.UsageError("The demo makes its own dataset. Use `rcnn all` with --voc.")
    options.out = options.out or DEMO_OUT
    options.config()
    shapes = options.folder / "shapes"
    if not (shapes / "ImageSets" / "Main" / "val.txt").exists():
        from rcnn.dataset.shapes import write_shapes

        write_shapes(shapes, *DEMO_IMAGES)
    options.voc = str(shapes)
    run_to("evaluate", options, terminal)
    photo = open_dataset(shapes).images[-1].image_path
    model, photo, drawn = (
        shlex.quote(_shown(path))
        for path in (options.folder / "model", Path(photo), options.folder / "drawn")
    )
    terminal.say(f"To see it at work:\n  {_program()} predict {model} {photo} --draw {drawn}")


def _program() -> str:
    return shlex.quote(_shown(Path(sys.argv[0]))) if sys.argv[0].endswith("rcnn") else "rcnn"


COMMANDS = [
    _stage_command("all", "evaluate", "Train a detector and score it."),
    _stage_command("propose", "propose", "Find candidate boxes, and report their recall."),
    _stage_command("extract", "extract", "Store the CNN features of every region."),
    _stage_command("train-svm", "train-svm", "Train one SVM per class on mined negatives."),
    _stage_command("train-bbox", "train-bbox", "Fit the box regressors."),
    _stage_command("detect", "detect", "Write the result files and the model."),
    evaluate,
    status,
    demo,
]
