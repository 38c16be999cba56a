"""`rcnn segment`: `rcnn all`, for a run that labels pixels."""

import os
from dataclasses import replace
from typing import Any

import click

from rcnn_cli.config import Config
from rcnn_cli.options import Options, run_options
from rcnn_cli.stage_commands import run_to
from rcnn_cli.terminal import Terminal, shown
from stages.changes import as_typed
from stages.segmentation.segment import FOLDER

RECIPE, SWITCH = "segment", "segment.enabled"
INSIDE = "segmenter"  # its run directory, within a detector's


@click.command()
@run_options
@click.pass_obj
def segment(terminal: Terminal, **given: Any) -> None:
    """Train and score semantic segmentation, and write a PNG for each test image."""
    options = Options(**given)
    outer = Config.of(options.folder)
    if not outer.voc or outer.settings().segment.enabled:
        run_to("report", _segmenting(options), terminal)
        return

    folder, link = options.folder / INSIDE, options.folder / FOLDER
    terminal.say(f"{shown(options.folder)} keeps its detector. This run is in {shown(folder)}.")
    inner = replace(options, out=str(folder))
    if not Config.of(folder).voc:
        about_data = [f"{k}={as_typed(v)}" for k, v in outer.set.items() if k.startswith("data.")]
        inner.voc, inner.cache = options.voc or tuple(outer.voc), options.cache or outer.cache
        inner.assignments = (*about_data, *options.assignments)
    run_to("report", _segmenting(inner), terminal)
    if not os.path.lexists(link):
        link.symlink_to(f"{INSIDE}/{FOLDER}")


def _segmenting(options: Options) -> Options:
    """A new run takes the `segment` recipe. A detector's recipe lends its regions and features."""
    if not options.recipe and not Config.of(options.folder).voc:
        options = replace(options, recipe=RECIPE)
    if options.config().values().get(SWITCH) is True:
        return options
    return replace(options, assignments=(*options.assignments, f"{SWITCH}=true"))
