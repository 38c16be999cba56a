"""Refusals that several commands share."""

import os
from contextlib import suppress
from pathlib import Path

from rcnn.dataset import Dataset
from rcnn.dataset.files import IMAGE_FOLDER, IMAGE_SUFFIXES, LABEL_FOLDER, SPLIT_NAMES
from rcnn.errors import RcnnError
from stages.run import Run

VOC_FOLDERS = "Annotations", "JPEGImages"


def insist_detects(run: Run, command: str) -> None:
    if run.settings.segment.enabled:
        raise RcnnError(
            f"`rcnn {command}` is for detectors, and this run segments. To try a setting, use "
            "`rcnn segment --set KEY=VALUE`, which reruns only what that changes."
        )


def keep_out_of(datasets: list[Dataset], **folders: Path) -> None:
    """Refuse any of the options' `folders` that lies inside a dataset."""
    for dataset in datasets:
        root = dataset.root.resolve()
        if inside := [
            f"--{o}" for o, path in folders.items() if path.resolve().is_relative_to(root)
        ]:
            raise RcnnError(
                f"rcnn never writes inside the dataset {dataset.root}. "
                f"Choose another {' and '.join(inside)}."
            )


def keep_from_photos(option: str, folder: Path, sources: set[Path]) -> None:
    """The same where only the photos' folders are known."""
    # A stray labelled photo in a home folder must not close all of it, so look near the photos.
    near = {folder.parent, *(up for each in sources for up in (each, *each.parents[:2]))}
    if (
        folder in sources
        or any(folder.glob("*.xml"))
        or any(
            all((up / name).is_dir() for name in VOC_FOLDERS) or (up in near and _is_dataset(up))
            for up in (folder, *folder.parents)
        )
    ):
        raise RcnnError(
            f"{folder} is among photos or their labels. Choose another --{option}, outside them."
        )


def _is_dataset(folder: Path) -> bool:
    """Whether it has labelled images: side by side, in a pair of folders, or in split folders."""
    with suppress(OSError):
        entries = [Path(entry.path) for entry in os.scandir(folder)]
        folders = [entry for entry in entries if not entry.suffix and entry.is_dir()]
        labelled = {entry.stem for entry in entries if entry.suffix.lower() == ".xml"}
        images = {entry.stem for entry in entries if entry.suffix[1:].lower() in IMAGE_SUFFIXES}
        has_images = images or any(IMAGE_FOLDER.fullmatch(each.name) for each in folders)
        labels = (each for each in folders if LABEL_FOLDER.fullmatch(each.name))
        splits = [each for each in folders if each.name.lower() in SPLIT_NAMES]
        return bool(
            labelled & images
            or (has_images and any(any(each.rglob("*.[xX][mM][lL]")) for each in labels))
            or (len(splits) > 1 and any(map(_is_dataset, splits)))
        )
    return False
