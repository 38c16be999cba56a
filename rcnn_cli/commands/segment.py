"""`rcnn segment`: `rcnn all`, for a run that labels pixels."""

import os
from dataclasses import replace

import click

from rcnn.data.dataset import open_dataset
from rcnn.errors import RcnnError
from rcnn.settings.fields import as_typed
from rcnn.settings.recipes import absolute
from rcnn_cli.options import Options, run_options
from rcnn_cli.output.terminal import Terminal
from rcnn_cli.running import run_to
from stages.console import shown
from stages.data.selection import has_segmentation_lists
from stages.engine.config import Config
from stages.segmentation.steps import LabelMaps

RECIPE, SWITCH = "segment", "segment.enabled"
INHERITED = "data.rename", "data.case", "data.skip_bad"
INSIDE = "segmenter"  # the segmenter's run directory, within a detector's


@click.command()
@run_options
def segment(options: Options, terminal: Terminal) -> None:
    """Train and score semantic segmentation, and write a PNG for each test image."""
    outer = Config.of(options.folder)
    if not outer.voc or outer.settings().segment.enabled:
        run_to(_segmenting(options), terminal, "report")
        return

    folder, link = options.folder / INSIDE, options.folder / LabelMaps.name
    terminal.say(f"{shown(options.folder)} keeps its detector. This run is in {shown(folder)}.")
    run_to(_segmenting(_inheriting(replace(options, out=str(folder)), outer)), terminal, "report")
    if not os.path.lexists(link):
        link.symlink_to(f"{INSIDE}/{LabelMaps.name}")


def _inheriting(options: Options, detector: Config) -> Options:
    """Fill in the detector's datasets, splits, cache and data settings where options name none."""
    own, values = Config.of(options.folder), detector.values()
    if own.voc and own.voc != detector.voc and not options.voc:
        raise RcnnError(
            f"The detector is on {' and '.join(detector.voc)}, but the segmenter is on "
            f"{' and '.join(own.voc)}. Name what you mean with --voc."
        )
    if not options.voc or [str(absolute(path)) for path in options.voc] == detector.voc:
        about_data = [f"{key}={as_typed(values[key])}" for key in values if key in INHERITED]
        options = replace(options, assignments=(*about_data, *options.assignments))
    if own.voc:
        return options
    options.cache = options.cache or detector.cache
    if not options.voc:
        options.voc = tuple(detector.voc)
        if not has_segmentation_lists(open_dataset(detector.voc[0])):
            options.train_split = options.train_split or detector.train_split
            options.test_split = options.test_split or detector.test_split
    return options


def _segmenting(options: Options) -> Options:
    """Switch segmentation on in the options.

    A new run takes the `segment` recipe. A detector's recipe keeps its proposals and features.
    """
    if not options.recipe and not Config.of(options.folder).voc:
        options = replace(options, recipe=RECIPE)
    if options.config().values().get(SWITCH) is True:
        return options
    return replace(options, assignments=(*options.assignments, f"{SWITCH}=true"))
