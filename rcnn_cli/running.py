"""Taking a run to a stage, and telling the user what happens."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any, ParamSpec

import click

from rcnn.errors import RcnnError
from rcnn.parallel import one_core_each
from rcnn_cli import tables
from rcnn_cli.config import LOG, Config
from rcnn_cli.dataset_settings import listed
from rcnn_cli.guards import keep_out_of
from rcnn_cli.options import Options
from rcnn_cli.terminal import Terminal, shown
from stages import ranks
from stages.advice import recall_warnings
from stages.cache import DamagedFile
from stages.check_report import notes
from stages.locks import holding_run
from stages.pipeline import Outcome, Pipeline
from stages.run import Run

SHARDED = "propose", "extract", "detect"
NETWORK_STAGES = "extract", "finetune", "train"  # Their cached results hold a precision.

Arguments = ParamSpec("Arguments")


def repairing(command: Callable[Arguments, None]) -> Callable[Arguments, None]:
    """Start a command again once it has found and removed damaged cache files."""

    @wraps(command)
    def patient(*args: Arguments.args, **kwargs: Arguments.kwargs) -> None:
        removed = set()
        while True:
            try:
                return command(*args, **kwargs)
            except DamagedFile as damage:
                # Ranks would fall out of step, and a file that is damaged again has a bad disk.
                if ranks.are_launched() or damage.path in removed:
                    raise
                removed.add(damage.path)
                terminal = click.get_current_context().obj
                terminal.say(f"{damage.path} was missing or damaged, so it is made again.")

    return patient


@contextmanager
def working(
    options: Options, terminal: Terminal, prepare: Callable[[Pipeline], None]
) -> Iterator[Pipeline]:
    """Hold the run directory. It remembers the options unless `prepare` refuses them."""
    if options.shard:
        raise click.UsageError(f"--shard is for {', '.join(SHARDED)} alone.")
    config, run = _opened(options, terminal)
    with holding_run(run.out), _checking_after_damage(run):
        run.cache.enrol(run.out)
        introduce(run, config, terminal)
        prepare(pipeline := Pipeline(run))
        config.save(run.out)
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
        segments = run.settings.segment.enabled
        shown_as = tables.OF_SEGMENTER if segments else tables.OF_DETECTOR
        outcomes, wanted, earlier = [], (target, "evaluate"), dict(run.directory.timings)
        for outcome in pipeline.bring_up_to_date(target):
            outcomes.append(outcome)
            terminal.say(tables.outcome_line(outcome))
            if _ignores_precision(outcome, run, earlier.get(outcome.stage, {})):
                terminal.say(
                    f"  --precision {options.precision} changes nothing that is already cached. "
                    "If that was computed in another precision, an empty --cache replaces it."
                )
            if outcome.stage in ("detect", "segment", "evaluate"):
                run.directory.note_model(_about_model(outcome, run))
            if outcome.stage in shown_as and (outcome.computed or outcome.stage in wanted):
                terminal.show(shown_as[outcome.stage](outcome.report), options.as_json)
    if not segments and (target == "propose" or any(outcome.computed for outcome in outcomes)):
        for recall in (outcome.report for outcome in outcomes if outcome.stage == "propose"):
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
        click.echo(json.dumps(summary(outcomes)))


@repairing
def run_shard(target: str, options: Options, terminal: Terminal) -> None:
    """Fill the cache for a share of the images. Shards hold the run directory only in turn."""
    config, run = _opened(options, terminal)
    run.cache.enrol(run.out)
    introduce(run, config, terminal)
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
    with _checking_after_damage(run):
        for _, outcome in pipeline.compute(target):
            outcomes.append(outcome)
            terminal.say(tables.outcome_line(outcome))
    terminal.say("Once every shard has ended, go on without --shard.")
    if options.as_json:
        click.echo(json.dumps(summary(outcomes)))


def _ignores_precision(outcome: Outcome, run: Run, last_time: dict[str, Any]) -> bool:
    is_new = run.hardware.precision not in ("auto", last_time.get("precision"))
    return is_new and outcome.stage in NETWORK_STAGES and outcome.reused > 0


def _about_model(outcome: Outcome, run: Run) -> dict[str, Any]:
    """What tells this model from the run's others."""
    if outcome.stage == "evaluate":
        keys = "map", "miou", "interval", "images", "objects"
        return {key: outcome.report[key] for key in keys if key in outcome.report}
    tweaks = listed(Config.of(run.out).differences())
    return {"voc": list(map(str, run.vocs)), "recipe": run.recipe, "set": tweaks}


def _opened(options: Options, terminal: Terminal) -> tuple[Config, Run]:
    config = options.config()
    run = options.run(config, terminal)
    keep_out_of(run.datasets, out=run.out, cache=run.cache.folder)
    return config, run


def introduce(run: Run, config: Config, terminal: Terminal) -> None:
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
    for notice in config.notices:
        terminal.say(notice)
    changes = listed(differences)
    terminal.say(f"Recipe {config.recipe}{f', with {changes}' if changes else '.'}")
    for cause, beginnings in run.chosen_settings.idle().items():
        if idle := [key for key in differences if key.startswith(beginnings)]:
            terminal.say(f"No effect with {cause}: {', '.join(idle)}.")


def summary(outcomes: list[Outcome]) -> dict[str, Any]:
    stages = {
        o.stage: {"computed": o.computed, "reused": o.reused, "seconds": round(o.seconds, 3)}
        for o in outcomes
    }
    reports = {o.stage: o.report for o in outcomes if o.report}
    return {"stages": stages, **reports.pop("evaluate", {}), "reports": reports}
