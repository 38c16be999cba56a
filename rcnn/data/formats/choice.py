"""Choosing among the formats in a folder, and deciding about images that have no label file."""

from collections import Counter
from pathlib import Path

from rcnn.data.annotation import Reading
from rcnn.data.files import Files, split_of
from rcnn.data.formats import FORMATS
from rcnn.data.formats.agreement import cross_checked
from rcnn.errors import RcnnError
from rcnn.settings import Data
from rcnn.text import some_of

# Ultralytics advises up to a tenth of background images. Far more suggests unfinished work.
MOST_UNLABELLED = 1 / 3
FEW_UNLABELLED = 2  # In one split, so few are no evidence of that.


def read_labels(path: Path, files: Files, settings: Data) -> tuple[str, Reading]:
    """Return the name of the folder's format, and what that finds. docs/datasets.md has the rules.

    A format that cannot be read is passed over only beside VOC, where it is most often the remains
    of a conversion.
    """
    readings, errors = {}, {}
    for name in sorted(FORMATS, key=lambda name: name != settings.format):
        try:
            if FORMATS[name].recognises(files) and (found := FORMATS[name].read(files)).entries:
                readings[name] = found
        except RcnnError as error:
            if name == settings.format:
                raise
            errors[name] = error
        if settings.format in readings:
            break
    if not readings and errors:
        raise next(iter(errors.values()))
    if not readings and path.is_file():
        raise RcnnError(
            f"There are no YOLO labels under {path.parent}. Move {path.name} above its images and "
            "labels, or give --data the folder that holds them all."
        )
    if not readings:
        raise RcnnError(
            f"There are no labels under {path}: no VOC XML, YOLO text files or COCO JSON. "
            "Export them in one of those formats, into the folder with the images."
        )
    with_images = {k: v for k, v in readings.items() if any(e.pair.image for e in v.entries)}
    (name, reading), *others = (with_images or readings).items()
    if errors and name != "voc":
        raise RcnnError(
            f"{next(iter(errors.values()))} Or read the {name.upper()} labels in the same folder, "
            f"with --set data.format={name}."
        )
    reading = _settle_background(path, reading, settings)
    for other in others:
        reading = cross_checked((name, reading), other)
    return name, reading


def _settle_background(path: Path, reading: Reading, settings: Data) -> Reading:
    presumed = [entry for entry in reading.entries if entry.is_presumed]
    if not presumed or settings.background is True:
        return reading
    if settings.background is False:
        return reading._replace(entries=[e for e in reading.entries if not e.is_presumed])
    lacking, totals = (
        Counter(split_of(entry.pair.annotation.folders) for entry in entries)
        for entries in (presumed, reading.entries)
    )
    in_a_split = any(
        n > max(MOST_UNLABELLED * totals[s], FEW_UNLABELLED) for s, n in lacking.items()
    )
    if in_a_split or len(presumed) > max(MOST_UNLABELLED * totals.total(), 1):
        names = [Path(entry.pair.image.path).name for entry in presumed if entry.pair.image]
        raise RcnnError(
            f"{path} looks half labelled: {len(presumed):,} of its {totals.total():,} images have "
            f"no label file ({some_of(names, 3)}). Use --set data.background=false to leave them "
            "out, or --set data.background=true if none of them shows an object."
        )
    return reading
