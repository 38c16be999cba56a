"""`rcnn predict`: a trained model on any photos and videos."""

import re
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click

from rcnn.data.files import is_video
from rcnn.data.photos import Photos
from rcnn.errors import RcnnError
from rcnn.runtime.hardware import Hardware
from rcnn.settings import THRESHOLD
from rcnn_cli.guards import keep_from_photos
from rcnn_cli.options import hardware_options
from rcnn_cli.output import drawings, spreadsheet
from rcnn_cli.output.listing import Listing
from rcnn_cli.output.terminal import Terminal

BETWEEN_THRESHOLDS = re.compile(r"(?<=\d)\s*,")  # A name may hold a comma too.


def _thresholds(values: Sequence[str]) -> dict[str, float]:
    """Parse values such as "0.4,cat=0.6" by class name. That for all classes has the name ""."""
    found: dict[str, float] = {}
    for value in values:
        pairs = [piece.rpartition("=") for piece in BETWEEN_THRESHOLDS.split(value)]
        own = {name.strip(): click.FLOAT(score) for name, _, score in pairs}
        if len(own) < len(pairs) or not all(0 <= score <= 1 for score in own.values()):
            raise click.BadParameter(f"give scores from 0 to 1, as in 0.4,cat=0.6, not {value!r}.")
        found |= own
    return found


@click.command()
@click.argument("model", type=Path)
@click.argument("sources", metavar="PHOTO|VIDEO|FOLDER...", type=Path, nargs=-1, required=True)
@click.option("--draw", type=Path, metavar="DIR", help="Save copies with the predictions drawn on.")
@click.option("--csv", type=Path, metavar="FILE", help="Save a table with a row per detection.")
@click.option(
    "--every",
    type=click.IntRange(1),
    default=1,
    metavar="N",
    help="Take only every Nth frame of a video.",
)
@click.option("--masks", type=Path, metavar="DIR", help="Save a segmenter's indexed PNGs.")
@click.option(
    "--threshold",
    "thresholds",
    multiple=True,
    metavar="[CLASS=]SCORE",
    callback=lambda context, option, values: _thresholds(values),
    help="The least score to show, for all classes or for one: 0.4,cat=0.6. "
    f"[default: {THRESHOLD}, or a segmenter's own]",
)
@hardware_options
@click.pass_obj
def predict(
    terminal: Terminal,
    model: Path,
    sources: Sequence[Path],
    draw: Path | None,
    csv: Path | None,
    every: int,
    masks: Path | None,
    thresholds: dict[str, float],
    **hardware_choices: Any,
) -> None:
    """Find objects in photos and videos, or segment them, with a run's model/ folder."""
    given = Photos(sources)
    videos = [path for path in given.paths if is_video(path)]
    if masks and videos:
        raise RcnnError(f"--masks is for photos, and {videos[0]} is a video. Use --draw.")
    folders = {option: each for option, each in (("draw", draw), ("masks", masks)) if each}
    targets = {option: _targets(option, folder, given) for option, folder in folders.items()}
    if csv:
        spreadsheet.refuse_to_replace(csv)

    from rcnn.inference.model import load_model

    stored = load_model(model)
    if masks and not stored.settings.segment.enabled:
        raise RcnnError(f"{model} finds boxes. --masks needs a model from `rcnn segment`.")

    from rcnn_cli.output.predictions import finder
    from rcnn_cli.predicting import predict_all

    hardware = Hardware(**hardware_choices, together=len(given.paths) == 1 and not videos)
    find = finder(stored, hardware, thresholds.pop("", None), thresholds)
    for folder in folders.values():
        drawings.make_folder(folder)
    listing = Listing(terminal, stored.classes)
    with spreadsheet.writing(csv) if csv else nullcontext(lambda _: None) as add_rows:

        def report(found: dict[str, Any], near_miss: str) -> None:
            listing.add(found, near_miss)
            add_rows(found)

        fault = predict_all(find, given.paths, every, targets, report, hardware, terminal)
        if fault and not listing.total:  # An earlier table then stays.
            listing.end()
            raise fault
    for note in given.notes():
        terminal.say(note)
    for option, folder in folders.items():
        terminal.say(f"The {'masks' if option == 'masks' else 'pictures'} are in {folder}.")
    if csv:
        terminal.say(f"The table is in {csv}.")
    elif listing.frames and not (draw or terminal.as_json):
        terminal.say("--csv, --json and --draw give each frame's detections.")
    listing.end()
    if fault:
        raise fault


def _targets(option: str, folder: Path, given: Photos) -> dict[Path, Path]:
    """Return where an option's picture of each file goes, if that folder may hold them."""
    keep_from_photos(option, folder.resolve(), given)
    targets: dict[Path, Path] = {}
    for suffix, wants_video in (("png" if option == "masks" else "jpg", False), ("mp4", True)):
        paths = [path for path in given.paths if is_video(path) == wants_video]
        places = drawings.drawing_paths((path.stem for path in paths), folder, suffix)
        targets.update(zip(paths, places, strict=True))
    return targets
