"""Taking a run to a stage, and telling the user what happens."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from typing import Any

import click

from rcnn.errors import RcnnError
from rcnn_cli.guards import keep_out_of
from rcnn_cli.options import Options
from rcnn_cli.output import tables
from rcnn_cli.output.terminal import Terminal, shown
from stages.advice import recall_warnings
from stages.cache.locks import holding_run
from stages.cache.store import DamagedFile
from stages.data.notes import notes
from stages.engine.config import LOG
from stages.engine.reconfigure import listed
from stages.executors.dispatch import is_under_torchrun
from stages.pipeline import Outcome, Pipeline
from stages.plan import why_idle
from stages.run import Run

SHARDED = "propose", "extract", "detect"
NETWORK_STAGES = "extract", "finetune", "train"  # Their cached results hold a precision.


def repairing[**Arguments](command: Callable[Arguments, None]) -> Callable[Arguments, None]:
    """Decorate a command so that it starts again after it has removed damaged cache files."""

    @wraps(command)
    def retrying(*args: Arguments.args, **kwargs: Arguments.kwargs) -> None:
        removed = set()
        while True:
            try:
                return command(*args, **kwargs)
            except DamagedFile as damage:
                # Ranks would fall out of step, and a file that is damaged twice means a bad disk.
                if is_under_torchrun() or damage.path in removed:
                    raise
                removed.add(damage.path)
                terminal = click.get_current_context().obj
                terminal.say(f"{damage.path} was missing or damaged, so it is made again.")

    return retrying


@contextmanager
def working(
    options: Options, terminal: Terminal, prepare: Callable[[Pipeline], None]
) -> Iterator[Pipeline]:
    """Lock the run directory and yield its pipeline.

    The directory remembers the options only if `prepare` accepts them.
    """
    if options.shard:
        raise click.UsageError(f"--shard is for {', '.join(SHARDED)} alone.")
    run = _opened(options, terminal)
    with holding_run(run.out), _checking_after_damage(run):
        run.cache.register(run.out)
        introduce(run, terminal)
        prepare(pipeline := Pipeline(run))
        run.config.save(run.out)
        terminal.start_log(run.out / LOG)
        pipeline.retire_stale_outputs()
        yield pipeline


@contextmanager
def _checking_after_damage(run: Run) -> Iterator[None]:
    try:
        yield
    except DamagedFile:
        run.cache.discard_damaged(run.hardware.workers)
        raise


@repairing
def run_to(target: str, options: Options, terminal: Terminal) -> None:
    """Bring `target` and all that it needs up to date, and report."""
    with working(options, terminal, lambda pipeline: pipeline.prepare(target)) as pipeline:
        run = pipeline.run
        outcomes, wanted, earlier = [], (target, "evaluate"), dict(run.context.directory.timings)
        for outcome in pipeline.bring_up_to_date(target):
            outcomes.append(outcome)
            terminal.say(tables.outcome_line(outcome))
            if _ignores_precision(outcome, run, earlier.get(outcome.stage, {})):
                terminal.say(
                    f"  --precision {options.precision} changes nothing that is already cached. "
                    "If that was computed in another precision, an empty --cache replaces it."
                )
            if outcome.stage in ("detect", "segment", "evaluate"):
                run.context.directory.note_model(_about_model(outcome, run))
            if outcome.table and (outcome.computed or outcome.stage in wanted):
                terminal.show(tables.OF_STAGES[outcome.table](outcome.report))
    recall = next((o.report for o in outcomes if (o.stage, o.table) == ("propose", "recall")), None)
    if recall and (target == "propose" or any(outcome.computed for outcome in outcomes)):
        coverage = recall[run.data.selection.train_split]
        for warning in recall_warnings(coverage, run.plan.in_force, run.detail):
            terminal.say(warning)
    if target == "train":
        terminal.say("\n`rcnn all` goes on to write the model and score it.")
    if target in ("detect", "evaluate", "report"):
        terminal.say(f"\nThe model and the results are in {shown(run.out)}.")
    if target == "report":
        report = shown(run.out / "report.html")
        terminal.say(f"Open {report} to see where it fails, and what to try.")
    terminal.show_json(summary(outcomes))


@repairing
def run_shard(target: str, options: Options, terminal: Terminal) -> None:
    """Fill the cache for a share of the images. A shard locks the run directory only to set up."""
    run = _opened(options, terminal)
    run.cache.register(run.out)
    introduce(run, terminal)
    (pipeline := Pipeline(run)).prepare(target)
    with holding_run(run.out, wait=True):
        if not options.config().means_the_same(run.config):
            raise RcnnError(f"Another command changed {shown(run.out)} meanwhile. Run this again.")
        run.context.directory.reload()
        run.config.save(run.out)
        pipeline.retire_stale_outputs()
        run.cache.list_afresh()
        pipeline.set_up(*run.plan.named(target))
    outcomes = []
    with _checking_after_damage(run):
        for _, outcome in pipeline.compute(target):
            outcomes.append(outcome)
            terminal.say(tables.outcome_line(outcome))
    terminal.say("Once every shard has ended, go on without --shard.")
    terminal.show_json(summary(outcomes))


def _ignores_precision(outcome: Outcome, run: Run, last_time: dict[str, Any]) -> bool:
    """Tell whether a new --precision was asked of a stage that reused cached results."""
    is_new = run.hardware.precision not in ("auto", last_time.get("precision"))
    return is_new and outcome.stage in NETWORK_STAGES and outcome.reused > 0


def _about_model(outcome: Outcome, run: Run) -> dict[str, Any]:
    """Return the facts by which `status` tells this model from the run's others."""
    if outcome.stage == "evaluate":
        keys = "map", "miou", "interval", "images", "objects"
        return {key: outcome.report[key] for key in keys if key in outcome.report}
    tweaks = listed(run.config.differences())
    return {"voc": run.config.voc, "recipe": Path(run.config.recipe).name, "set": tweaks}


def _opened(options: Options, terminal: Terminal) -> Run:
    run = options.run(options.config(), terminal)
    keep_out_of(run.datasets, out=run.out, cache=run.cache.folder)
    return run


def introduce(run: Run, terminal: Terminal) -> None:
    """Raise if the data has problems, and otherwise print the splits, notes, recipe and changes."""
    data, selection, config = run.data, run.data.selection, run.config
    data.raise_for_problems()
    terminal.say(
        f"{' and '.join(shown(dataset.root) for dataset in run.datasets)}: "
        f"training on {selection.train_split} ({len(data.train):,} images), "
        f"scoring on {selection.test_split} ({len(data.test):,})."
    )
    for note in notes(data, run.settings.data):
        terminal.say(f"  {note}")
    differences = config.differences()
    for notice in config.notices:
        terminal.say(notice)
    changes = listed(differences)
    terminal.say(f"Recipe {config.recipe}{f', with {changes}' if changes else '.'}")
    if run.settings.is_fast and run.settings.fine.backbone and not run.settings.is_two_stream:
        choices = " and ".join(run.settings.published_choices())
        terminal.say(f"Because of {choices}, this run has the published head, with no fine maps.")
    idle = defaultdict(list)
    for key in (key for key in differences if key not in run.plan.in_force):
        idle[why_idle(run.settings, key)].append(key)
    for cause, keys in idle.items():
        terminal.say(f"No effect with {cause}: {', '.join(keys)}.")


def summary(outcomes: list[Outcome]) -> dict[str, Any]:
    """Return what --json prints: each stage's counts, the metrics and the other stages' reports."""
    stages = {
        o.stage: {"computed": o.computed, "reused": o.reused, "seconds": round(o.seconds, 3)}
        for o in outcomes
    }
    reports = {o.stage: o.report for o in outcomes if o.report}
    return {"stages": stages, **reports.pop("evaluate", {}), "reports": reports}
