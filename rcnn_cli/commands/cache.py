"""`rcnn cache`: the cache's size, and pruning it."""

import shlex
from collections import defaultdict
from pathlib import Path

import click

from rcnn.errors import RcnnError
from rcnn.settings.recipes import absolute
from rcnn_cli.commands.segment import INSIDE
from rcnn_cli.options import json_option
from rcnn_cli.output import tables
from rcnn_cli.output.terminal import Terminal
from stages.cache.pruning import Pruner
from stages.cache.store import Cache
from stages.console import shown
from stages.engine.config import DEFAULT_CACHE, FILE, Config
from stages.request import DEFAULT_OUT


@click.command()
@click.argument("action", type=click.Choice(["prune"]), required=False)
@click.option("--cache", "folder", metavar="DIR", help="The cache. [default: the run's]")
@click.option("--out", default=DEFAULT_OUT, metavar="DIR", help="The run whose cache is meant.")
@json_option
@click.pass_obj
def cache(terminal: Terminal, action: str | None, folder: str | None, out: str) -> None:
    """Show the cache's size, or prune what no run uses."""
    path = absolute(folder or Config.of(absolute(out)).cache or DEFAULT_CACHE)

    # The run that is named counts, even if it has moved and the cache knows only its old place.
    named = absolute(out), absolute(out) / INSIDE
    pruner = Pruner(Cache(path), lambda run: _may_use(run, path), named)
    removed = pruner.prune() if action else []
    kinds: dict[str, dict[str, int]] = defaultdict(lambda: {"files": 0, "bytes": 0, "unused": 0})
    for file in pruner.files():
        kinds[file.kind]["files"] += 1
        kinds[file.kind]["bytes"] += file.bytes
        kinds[file.kind]["unused"] += 0 if file.used else file.bytes
    claimants = pruner.claims()
    sizes = {"cache": str(path), "runs": sorted(str(run) for run, _ in claimants), "kinds": kinds}
    if action:
        sizes["removed"] = {"files": len(removed), "bytes": sum(file.bytes for file in removed)}
    terminal.show(tables.cache_text(sizes))
    for run in (run for run, claims in claimants if not claims):
        terminal.say(
            f"{shown(run)} has no record of the files that it uses, so all are kept. "
            f"`rcnn all --out {shlex.quote(shown(run))}` makes one."
        )
    terminal.show_json(sizes)


def _may_use(run: Path, cache: Path) -> bool:
    """Tell whether the run uses this cache, or a vanished one that may have been moved here."""
    try:
        theirs = Config.of(run).cache
    except RcnnError:  # A config.toml that needs repair is no reason to lose a run's work.
        return (run / FILE).exists()
    if not theirs:
        return False
    return not Path(theirs).exists() or Path(theirs).resolve() == cache.resolve()
