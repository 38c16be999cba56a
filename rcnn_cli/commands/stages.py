"""The commands that work on a run: the stages, `all` and `status`."""

import time
from pathlib import Path

import click

from rcnn.data.dataset import Dataset
from rcnn.settings.recipes import absolute
from rcnn_cli.commands.demo import demo, run_demo
from rcnn_cli.options import SETTINGS_HELP, Options, run_options
from rcnn_cli.output import tables
from rcnn_cli.output.terminal import Terminal
from rcnn_cli.running import run_shard, run_to, summary
from stages.engine.config import Config
from stages.engine.freshness import Status, statuses
from stages.pipeline import Outcome
from stages.running import introduce


def _stage_command(name: str, target: str, purpose: str) -> click.Command:
    @click.command(name, help=purpose, epilog=SETTINGS_HELP)
    @run_options
    def command(options: Options, terminal: Terminal) -> None:
        if name == "all" and options.wants_demo:
            run_demo(options, terminal)
        elif options.shard:
            run_shard(options, terminal, target)
        else:
            run_to(options, terminal, target)

    return command


@click.command()
@click.option(
    "--results",
    metavar="PATH",
    help="Score a folder of VOC result files, a COCO results .json or an ILSVRC submission.",
)
@run_options
def evaluate(options: Options, terminal: Terminal, results: str | None) -> None:
    """Score the detections by VOC's and COCO's rules, and at the threshold of `predict`."""
    if not results:
        run_to(options, terminal, "evaluate")
        return
    if not options.voc:
        raise click.UsageError("--results needs --voc or --data, for the annotations.")
    from stages.evaluate.foreign_results import score_foreign_results

    # Only a run that is named lends its settings, such as data.rename.
    started, config = time.perf_counter(), options.config(None if options.out else Config())
    dataset, path = Dataset(Path(config.voc[0]), config.settings().data), absolute(results)
    metrics = score_foreign_results(path, dataset, config.test_split, config.settings())
    terminal.show(tables.ap_table(metrics))
    terminal.show_json(summary([Outcome("evaluate", 1, 0, time.perf_counter() - started, metrics)]))


@click.command()
@run_options
def status(options: Options, terminal: Terminal) -> None:
    """Tell which stages are fresh, and why the others are not.

    Options given here are not remembered, so --set shows what a tweak would cost.
    """
    run = options.run(options.config(), terminal)
    introduce(run, terminal)
    found = statuses(run.plan.stages, run.context)
    terminal.show(tables.status_lines(found))
    if earlier := run.context.directory.earlier_models():
        terminal.show(tables.earlier_models_text(earlier))
    stages = {each.stage: dict(zip(Status._fields[1:], each[1:], strict=True)) for each in found}
    terminal.show_json({"stages": stages, "earlier_models": earlier})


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
