"""YOLO: a text file for each image, with numbered classes and boxes in shares of its sides."""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from rcnn.data.annotation import Annotation, Entry, Pair, Reading
from rcnn.data.files import File, Files, split_of, without_image_suffix
from rcnn.data.formats.pairing import Contents, pair_up
from rcnn.data.formats.yolo.description import Description
from rcnn.data.formats.yolo.rows import Legend, has_rows, read_rows, to_rows
from rcnn.data.split_lists import plain_split
from rcnn.errors import RcnnError

PREDICTIONS = re.compile(r"(pred(ict(ion)?)?|detection)s?([-_]results)?", re.IGNORECASE)


def recognises(files: Files) -> bool:
    return bool(files.texts)


def read(files: Files) -> Reading:
    """Pair each label file with its image. An image among those that lacks one is background."""
    if not (labels := _label_files(files)):
        return Reading([])
    description = Description(files)
    labels = [file for file in labels if file not in description.name_texts]
    # A file with no image is reported only if it has rows. Any other is a note or a list.
    pairs = pair_up(
        labels, files.images, Contents(named_image=lambda f: "" if has_rows(f.path) else None)
    )
    legends: dict[tuple[str, ...], tuple[Legend, str, dict[str, int]]] = {}
    for file, *_ in pairs:
        if file.folders not in legends:
            if not (legend := description.legend(file.folders)):
                raise RcnnError(
                    f"The class numbers in {file.path}, from line 1 on, have no names. Add a "
                    "classes.txt with a name on each line, or `names` in a YAML file under --data."
                )
            meaning = ascii((legend.names, legend.keypoint_values))
            digest = hashlib.sha256(meaning.encode()).hexdigest()[:16]
            legends[file.folders] = legend, digest, {v: k + 1 for k, v in legend.names.items()}

    def entry(pair: Pair) -> Entry:
        (legend, digest, numbers), path = legends[pair.annotation.folders], pair.annotation.path
        return Entry(
            pair,
            partial(read_rows, path, legend),
            (path,),
            digest,
            pair.image,
            class_numbers=numbers,
        )

    splits = description.splits()
    if mistyped := description.unfound.get("train") or description.unfound.get("val"):
        _refuse_left_out(mistyped, splits, pairs)
    entries = [*map(entry, pairs), *_backgrounds(files.images, pairs, splits)]
    return Reading(sorted(entries, key=_place), _with_orphans(splits, pairs))


def write(root: Path, annotations: Mapping[str, Annotation]) -> None:
    """Write each annotation to `labels/<id>.txt` under `root`, and the names to `classes.txt`."""
    names = sorted({each.name for found in annotations.values() for each in found.objects})
    numbers = {name: number for number, name in enumerate(names)}
    for image_id, annotation in annotations.items():
        (path := root / "labels" / f"{image_id}.txt").parent.mkdir(parents=True, exist_ok=True)
        path.write_text(to_rows(annotation, numbers))
    (root / "classes.txt").write_text("".join(f"{name}\n" for name in names), "utf-8")


def _label_files(files: Files) -> list[File]:
    """Return the text files of the folders in which one that is named for an image has rows.

    Judging whole folders tells a damaged label file from a caption, and opens few files.
    """
    stems, by_folder = {image.stem for image in files.images}, defaultdict(list)
    for text in files.texts:
        if text.stem in stems or not plain_split(text.stem):
            by_folder[text.folders].append(text)

    def holds_labels(folders: tuple[str, ...], texts: list[File]) -> bool:
        named = [text for text in texts if without_image_suffix(text.stem) in stems]
        if files.xmls and any(map(PREDICTIONS.fullmatch, folders)):
            return False
        if "labels" in folders and not files.xmls:
            return bool(named) or any(has_rows(text.path) for text in texts)
        sizes = (os.path.getsize(text.path) for text in named if os.path.isfile(text.path))
        is_empty = bool(named) and not any(sizes)
        return is_empty or any(has_rows(text.path) for text in named)

    return [text for each in by_folder.items() if holds_labels(*each) for text in each[1]]


def _refuse_left_out(mistyped: str, splits: Mapping[str, list[File]], pairs: list[Pair]) -> None:
    """Raise if a path that means nothing may have meant labelled images that no split would get."""
    members = {member for each in splits.values() for member in each}
    images = [pair.image for pair in pairs if pair.image]
    left_out = [i for i in images if i not in members and not split_of(i.folders)]
    if left_out and not set(splits.get("train", ())).isdisjoint(images):
        raise RcnnError(
            f"{mistyped} is not in the dataset, and {os.path.dirname(left_out[0].path)} is in no "
            "split. Correct that path, or delete it."
        )


def _backgrounds(
    images: list[File], pairs: list[Pair], splits: Mapping[str, list[File]]
) -> list[Entry]:
    """Return the images without a label file that share a folder or a split with labelled ones.

    Any other may be a chart, or belong to a test split whose labels are withheld.
    """
    paired = {pair.image: pair.annotation for pair in pairs if pair.image}
    homes = {image.folders: label for image, label in paired.items()}
    for members in splits.values():
        if label := next(filter(None, map(paired.get, members)), None):
            homes = {member.folders: label for member in members} | homes
    taken = {(image.folders, image.stem) for image in paired}
    contested = {pair.annotation.stem for pair in pairs if not pair.image}

    def entry(image: File) -> Entry:
        beside = homes[image.folders]
        path = os.path.join(os.path.dirname(beside.path), f"{image.stem}.txt")
        pair = Pair(File(beside.folders, image.stem, path), image)
        return Entry(pair, Annotation, named_by=image, is_presumed=True)

    lacking = (i for i in images if (i.folders, i.stem) not in taken and i.stem not in contested)
    return [entry(image) for image in lacking if image.folders in homes]


def _with_orphans(splits: Mapping[str, list[File]], pairs: list[Pair]) -> dict[str, list[File]]:
    """Put each label file that has no image in the split of those beside it, to be reported."""
    folder_of = {pair.image: pair.annotation.folders for pair in pairs if pair.image}
    orphans, found = [pair.annotation for pair in pairs if not pair.image], {}
    for name, members in splits.items():
        folders = set(map(folder_of.get, members))
        found[name] = members + [orphan for orphan in orphans if orphan.folders in folders]
    return found


def _place(entry: Entry) -> str:
    return (entry.pair.image or entry.pair.annotation).path
