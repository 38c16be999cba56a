"""The commands that work on a run: the stages, `all`, `demo` and `status`."""

import json
import shlex
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from rcnn.dataset import open_dataset
from rcnn.errors import RcnnError
from rcnn.parallel import one_core_each
from rcnn_cli import tables
from rcnn_cli.config import LOG, Config
from rcnn_cli.guards import keep_out_of
from rcnn_cli.options import Options, run_options
from rcnn_cli.recipe import absolute
from rcnn_cli.terminal import Terminal, shown
from stages.advice import recall_warnings
from stages.changes import as_typed
from stages.check_report import notes
from stages.locks import holding_run
from stages.pipeline import Outcome, Pipeline
from stages.run import Run

SHARDED = "propose", "extract", "detect"
DEMO_OUT = "data/demo"
DEMO_IMAGES = 60, 30


@contextmanager
def working(
    options: Options, terminal: Terminal, prepare: Callable[[Pipeline], None]
) -> Iterator[Pipeline]:
    """Hold the run directory. It remembers the options unless `prepare` refuses them."""
    if options.shard:
        raise click.UsageError(f"--shard is for {', '.join(SHARDED)} alone.")
    config, run = _opened(options, terminal)
    with holding_run(run.out):
        run.cache.enrol(run.out)
        _introduce(run, config, terminal)
        prepare(pipeline := Pipeline(run))
        config.save(run.out)
        terminal.start_log(run.out / LOG)
        pipeline.retire_stale_outputs()
        yield pipeline


def run_to(target: str, options: Options, terminal: Terminal) -> None:
    """Bring `target` and all that it needs up to date, and report."""
    with working(options, terminal, lambda pipeline: pipeline.prepare(target)) as pipeline:
        run = pipeline.run
        segments = run.settings.segment.enabled
        shown_as = tables.OF_SEGMENTER if segments else tables.OF_DETECTOR
        outcomes, wanted = [], (target, "evaluate")
        for outcome in pipeline.bring_up_to_date(target):
            outcomes.append(outcome)
            terminal.say(tables.outcome_line(outcome))
            if outcome.stage in shown_as and (outcome.computed or outcome.stage in wanted):
                terminal.show(shown_as[outcome.stage](outcome.report), options.as_json)
    recall = next((outcome.report for outcome in outcomes if outcome.stage == "propose"), None)
    if (
        recall
        and not segments
        and (target == "propose" or any(outcome.computed for outcome in outcomes))
    ):
        coverage = recall[run.selection.train_split]
        for warning in recall_warnings(coverage, run.settings, run.detail):
            terminal.say(warning)
    if target == "train":
        terminal.say("\n`rcnn all` goes on to write the model and score it.")
    if target in ("detect", "evaluate", "report"):
        terminal.say(f"\nThe model and the results are in {shown(run.out)}.")
    if target == "report":
        terminal.say(
            f"Open {shown(run.out / 'report.html')} to see where it fails, and what to try."
        )
    if options.as_json:
        click.echo(json.dumps(_summary(outcomes)))


def run_shard(target: str, options: Options, terminal: Terminal) -> None:
    """Fill the cache for a share of the images. Shards hold the run directory only in turn."""
    config, run = _opened(options, terminal)
    run.cache.enrol(run.out)
    _introduce(run, config, terminal)
    (pipeline := Pipeline(run)).prepare(target)
    with holding_run(run.out, wait=True):
        if not options.config().means_the_same(config):
            raise RcnnError(
                f"Another command changed {shown(run.out)} meanwhile. Start this again."
            )
        run.directory.reload()
        config.save(run.out)
        pipeline.retire_stale_outputs()
        run.cache.list_afresh()
        with one_core_each():
            pipeline.stage(target).prepare_workers()
    outcomes = []
    for _, outcome in pipeline.compute(target):
        outcomes.append(outcome)
        terminal.say(tables.outcome_line(outcome))
    terminal.say("Once every shard has ended, go on without --shard.")
    if options.as_json:
        click.echo(json.dumps(_summary(outcomes)))


def _opened(options: Options, terminal: Terminal) -> tuple[Config, Run]:
    config = options.config()
    run = options.run(config, terminal)
    keep_out_of(run.datasets, out=run.out, cache=run.cache.folder)
    return config, run


def _introduce(run: Run, config: Config, terminal: Terminal) -> None:
    data, selection = run.data, run.selection
    data.insist_sound()
    terminal.say(
        f"{' and '.join(shown(dataset.root) for dataset in run.datasets)}: "
        f"training on {selection.train_split} ({len(data.train):,} images), "
        f"scoring on {selection.test_split} ({len(data.test):,})."
    )
    for note in notes(data, run.chosen_settings.data):
        terminal.say(f"  {note}")
    differences = config.differences()
    changes = " ".join(f"{key}={as_typed(value)}" for key, value in differences.items())
    terminal.say(f"Recipe {config.recipe}{f', with {changes}' if changes else '.'}")
    for cause, beginnings in run.chosen_settings.idle().items():
        if idle := [key for key in differences if key.startswith(beginnings)]:
            terminal.say(f"No effect with {cause}: {', '.join(idle)}.")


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
        (run_shard if options["shard"] and name in SHARDED else run_to)(
            target, Options(**options), terminal
        )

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

    started, config = time.perf_counter(), options.config(Config())
    dataset = open_dataset(config.voc[0])
    metrics = score_foreign_results(
        absolute(results), dataset, config.test_split, config.settings()
    )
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
    options.config().settings()
    shapes = options.folder / "shapes"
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
