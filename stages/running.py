"""Taking a run directory to a stage, and telling the user what happens."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from typing import Any, Concatenate

from rcnn.data.dataset import Dataset
from rcnn.errors import RcnnError
from stages.advice import recall_warnings
from stages.cache.locks import holding_run
from stages.cache.store import DamagedFile
from stages.console import Log, shown
from stages.data.notes import notes
from stages.engine.config import LOG
from stages.engine.reconfigure import listed
from stages.executors.dispatch import is_under_torchrun
from stages.pipeline import Outcome, Pipeline
from stages.plan import why_idle
from stages.request import Request
from stages.run import Run

NETWORK_STAGES = "extract", "finetune", "train"  # Their cached results hold a precision.


def bring_up_to_date(
    request: Request, log: Log, target: str, after_each: Callable[[Outcome], None] = lambda _: None
) -> list[Outcome]:
    """Bring `target` and all that it needs up to date, and return what each stage did."""
    with working(request, log, lambda pipeline: pipeline.prepare(target)) as pipeline:
        run = pipeline.run
        outcomes, earlier = [], dict(run.context.directory.timings)
        for outcome in pipeline.bring_up_to_date(target):
            outcomes.append(outcome)
            log.say(outcome.line())
            if _ignores_precision(outcome, run, earlier.get(outcome.stage, {})):
                log.say(
                    f"  --precision {request.precision} changes nothing that is already cached. "
                    "If that was computed in another precision, an empty --cache replaces it."
                )
            if outcome.stage in ("detect", "segment", "evaluate"):
                run.context.directory.note_model(_about_model(outcome, run))
            after_each(outcome)
    recall = next((o.report for o in outcomes if (o.stage, o.table) == ("propose", "recall")), None)
    if recall and (target == "propose" or any(outcome.computed for outcome in outcomes)):
        coverage = recall[run.data.selection.train_split]
        for warning in recall_warnings(coverage, run.plan.in_force, run.detail):
            log.say(warning)
    return outcomes


def repairing[Asked: Request, Told: Log, **Others, Result](
    work: Callable[Concatenate[Asked, Told, Others], Result],
) -> Callable[Concatenate[Asked, Told, Others], Result]:
    """Have `work` start again after it has removed damaged cache files."""

    @wraps(work)
    def retrying(
        request: Asked, log: Told, /, *args: Others.args, **kwargs: Others.kwargs
    ) -> Result:
        removed = set()
        while True:
            try:
                return work(request, log, *args, **kwargs)
            except DamagedFile as damage:
                # Ranks would fall out of step, and a file that is damaged twice means a bad disk.
                if is_under_torchrun() or damage.path in removed:
                    raise
                removed.add(damage.path)
                log.say(f"{damage.path} was missing or damaged, so it is made again.")

    return retrying


@contextmanager
def working(request: Request, log: Log, prepare: Callable[[Pipeline], None]) -> Iterator[Pipeline]:
    """Lock the run directory and yield its pipeline.

    The directory remembers the options only if `prepare` accepts them.
    """
    run = opened(request, log)
    with holding_run(run.out), checking_after_damage(run):
        run.cache.register(run.out)
        introduce(run, log)
        prepare(pipeline := Pipeline(run))
        run.config.save(run.out)
        log.start_log(run.out / LOG)
        pipeline.retire_stale_outputs()
        yield pipeline


@contextmanager
def checking_after_damage(run: Run) -> Iterator[None]:
    try:
        yield
    except DamagedFile:
        run.cache.discard_damaged(run.hardware.workers)
        raise


def keep_out_of(datasets: list[Dataset], **folders: Path) -> None:
    """Refuse an output folder that lies inside a dataset. Each keyword is an option's name."""
    for dataset in datasets:
        root = dataset.root.resolve()
        inside = [f"--{o}" for o, path in folders.items() if path.resolve().is_relative_to(root)]
        if inside:
            raise RcnnError(
                f"rcnn never writes inside the dataset {dataset.root}. "
                f"Choose another {' and '.join(inside)}."
            )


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


def opened(request: Request, log: Log) -> Run:
    run = request.run(request.config(), log)
    keep_out_of(run.datasets, out=run.out, cache=run.cache.folder)
    return run


def introduce(run: Run, log: Log) -> None:
    """Raise if the data has problems, and otherwise print the splits, notes, recipe and changes."""
    data, selection, config = run.data, run.data.selection, run.config
    data.raise_for_problems()
    log.say(
        f"{' and '.join(shown(dataset.root) for dataset in run.datasets)}: "
        f"training on {selection.train_split} ({len(data.train):,} images), "
        f"scoring on {selection.test_split} ({len(data.test):,})."
    )
    for note in notes(data, run.settings.data):
        log.say(f"  {note}")
    differences = config.differences()
    for notice in config.notices:
        log.say(notice)
    changes = listed(differences)
    log.say(f"Recipe {config.recipe}{f', with {changes}' if changes else '.'}")
    if run.settings.is_fast and run.settings.fine.backbone and not run.settings.is_two_stream:
        choices = " and ".join(run.settings.published_choices())
        log.say(f"Because of {choices}, this run has the published head, with no fine maps.")
    idle = defaultdict(list)
    for key in (key for key in differences if key not in run.plan.in_force):
        idle[why_idle(run.settings, key)].append(key)
    for cause, keys in idle.items():
        log.say(f"No effect with {cause}: {', '.join(keys)}.")
