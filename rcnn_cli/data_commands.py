"""The commands that look after datasets and the cache: `check`, `download` and `cache`."""

import json
import shlex
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

import click

from rcnn.dataset.sample import Sample
from rcnn.errors import RcnnError
from rcnn.parallel import thread_map
from rcnn_cli import drawings, tables
from rcnn_cli.config import FILE, Config
from rcnn_cli.guards import keep_out_of
from rcnn_cli.options import DEFAULT_CACHE, DEFAULT_OUT, Options, json_option, run_options
from rcnn_cli.recipe import absolute
from rcnn_cli.segment import INSIDE
from rcnn_cli.terminal import Terminal, shown
from stages.cache import Cache
from stages.check import CheckedData
from stages.check_report import report
from stages.housekeeping import Housekeeper
from stages.selection import Selection

NAMED_FILES = 20  # for each note of `check`; its JSON names them all


@click.command()
@run_options
@click.option("--draw", metavar="DIR", help="Save each image with its labels as they are read.")
@click.pass_obj
def check(terminal: Terminal, draw: str | None, **given: Any) -> None:
    """Describe a dataset, and list every problem in it."""
    options = Options(**given)
    # Another dataset is checked as it is, not with the splits and settings of the default run.
    config = options.config(Config() if options.voc and not options.out else None)
    run = options.run(config, terminal)
    if draw:
        keep_out_of(run.datasets, draw=absolute(draw))
    everything = [sample for dataset in run.datasets for sample in dataset.images]
    try:
        selection, problems = run.selection, []
    except RcnnError as error:  # the rest of the report is still worth having
        selection, problems = Selection("all", "none", everything, []), [str(error)]
    data = run.check(selection, everything, problems)
    found = report(data, run.chosen_settings.data, sys.maxsize if options.as_json else NAMED_FILES)
    terminal.show(tables.check_text(found), options.as_json)
    if options.as_json:
        click.echo(json.dumps(found))
    if draw:
        _draw_labels(data, absolute(draw), terminal, options.workers)
    data.insist_sound()
    terminal.say("No problems found.")


def _draw_labels(data: CheckedData, folder: Path, terminal: Terminal, workers: int) -> None:
    from rcnn.drawing import draw_boxes
    from rcnn.results import escaped

    def work(job: tuple[Sample, Path]) -> None:
        sample, path = job
        names = [data.renamed.get(name, name) for name in sample.names]
        captions = [
            n + " (difficult)" * bool(d) for n, d in zip(names, sample.difficult, strict=True)
        ]
        drawings.save_drawing(draw_boxes(sample.read(), sample.boxes, names, captions), path)

    samples = list(data.survey.sound)
    drawings.make_folder(folder)
    paths = drawings.drawing_paths((escaped(sample.id) for sample in samples), folder)
    with terminal.progress("draw", len(samples)) as advance:
        for _ in thread_map(work, zip(samples, paths, strict=True), workers):
            advance()
    terminal.say(f"The pictures are in {shown(folder)}.")


@click.command()
@click.argument("release", type=click.Choice(["voc2007", "voc2012"]))
@click.option("--to", default="data", metavar="DIR", show_default=True, help="Where it goes.")
@click.option("--mirror", metavar="URL", help="A server that has the same files under URL.")
@click.pass_obj
def download(terminal: Terminal, release: str, to: str, mirror: str | None) -> None:
    """Fetch and unpack an official PASCAL VOC dataset."""
    from rcnn.dataset.download import archives, fetch, unpack

    folder, wanted = absolute(to), archives(release, mirror)
    for archive in wanted:
        terminal.say(f"Fetching {archive.url}")
        unpack(fetch(archive, folder, terminal.progress), folder)
    voc = shlex.quote(shown(folder / wanted[0].folder))
    terminal.say(f"Done. To train on it: rcnn all --voc {voc}")


@click.command()
@click.argument("action", type=click.Choice(["prune"]), required=False)
@click.option("--cache", "folder", metavar="DIR", help="The cache. [default: the run's]")
@click.option("--out", default=DEFAULT_OUT, metavar="DIR", help="The run whose cache is meant.")
@json_option
@click.pass_obj
def cache(
    terminal: Terminal, action: str | None, folder: str | None, out: str, as_json: bool
) -> None:
    """Show the cache's size, or prune what no run uses."""
    path = absolute(folder or Config.of(absolute(out)).cache or DEFAULT_CACHE)

    # The run that is named counts, even if it has moved and the cache knows only its old place.
    named = absolute(out), absolute(out) / INSIDE
    keeper = Housekeeper(Cache(path), lambda run: _may_use(run, path), named)
    removed = keeper.prune() if action else []
    kinds: dict[str, dict[str, int]] = defaultdict(lambda: {"files": 0, "bytes": 0, "unused": 0})
    for file in keeper.files():
        kinds[file.kind]["files"] += 1
        kinds[file.kind]["bytes"] += file.bytes
        kinds[file.kind]["unused"] += 0 if file.used else file.bytes
    claimants = keeper.claims()
    sizes = {
        "cache": str(path),
        "runs": sorted(str(run) for run, _ in claimants),
        "kinds": kinds,
    }
    if action:
        sizes["removed"] = {"files": len(removed), "bytes": sum(file.bytes for file in removed)}
    terminal.show(tables.cache_text(sizes), as_json)
    for run in (run for run, claims in claimants if not claims):
        terminal.say(
            f"{shown(run)} has no record of the files that it uses, so all are kept. "
            f"`rcnn all --out {shlex.quote(shown(run))}` makes one."
        )
    if as_json:
        click.echo(json.dumps(sizes))


def _may_use(run: Path, cache: Path) -> bool:
    """Whether there is a run with this cache, or with one that is gone and may have become it."""
    try:
        theirs = Config.of(run).cache
    except RcnnError:  # A config.toml that needs repair is no reason to lose a run's work.
        return (run / FILE).exists()
    if not theirs:
        return False
    return not Path(theirs).exists() or Path(theirs).resolve() == cache.resolve()
