"""The commands that take a run to a stage, and what they print."""

from typing import Any

from rcnn.errors import RcnnError
from rcnn_cli.options import Options
from rcnn_cli.output import tables
from rcnn_cli.output.terminal import Terminal
from stages.cache.locks import holding_run
from stages.console import shown
from stages.pipeline import Outcome, Pipeline
from stages.running import bring_up_to_date, checking_after_damage, introduce, opened, repairing


@repairing
def run_to(options: Options, terminal: Terminal, target: str) -> None:
    """Bring `target` and all that it needs up to date, and report."""

    def show_table(outcome: Outcome) -> None:
        if outcome.table and (outcome.computed or outcome.stage in (target, "evaluate")):
            terminal.show(tables.OF_STAGES[outcome.table](outcome.report))

    outcomes = bring_up_to_date(options, terminal, target, show_table)
    if target == "train":
        terminal.say("\n`rcnn all` goes on to write the model and score it.")
    if target in ("detect", "evaluate", "report"):
        terminal.say(f"\nThe model and the results are in {shown(options.folder)}.")
    if target == "report":
        report = shown(options.folder / "report.html")
        terminal.say(f"Open {report} to see where it fails, and what to try.")
    terminal.show_json(summary(outcomes))


@repairing
def run_shard(options: Options, terminal: Terminal, target: str) -> None:
    """Fill the cache for a share of the images. A shard locks the run directory only to set up."""
    run = opened(options, terminal)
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
    with checking_after_damage(run):
        for _, outcome in pipeline.compute(target):
            outcomes.append(outcome)
            terminal.say(outcome.line())
    terminal.say("Once every shard has ended, go on without --shard.")
    terminal.show_json(summary(outcomes))


def summary(outcomes: list[Outcome]) -> dict[str, Any]:
    """Return what --json prints: each stage's counts, the metrics and the other stages' reports."""
    stages = {
        o.stage: {"computed": o.computed, "reused": o.reused, "seconds": round(o.seconds, 3)}
        for o in outcomes
    }
    reports = {o.stage: o.report for o in outcomes if o.report}
    return {"stages": stages, **reports.pop("evaluate", {}), "reports": reports}
