"""Refusals that several commands share."""

import os
from contextlib import suppress
from pathlib import Path

from rcnn.dataset import Dataset
from rcnn.dataset.files import IMAGE_FOLDER, IMAGE_SUFFIXES, LABEL_FOLDER, SPLIT_NAMES
from rcnn.errors import RcnnError
from rcnn_cli.photos import Photos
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


def keep_from_photos(option: str, folder: Path, photos: Photos) -> None:
    """The same where only the photos are known."""
    sources = photos.folders()
    # A stray labelled photo in a home folder must not close all of it, so look only nearby.
    beside = {folder.parent, *sources}
    near = {up for each in sources for up in each.parents[:2]} | beside

    def is_dataset(up: Path) -> bool:
        return (
            up in photos.labelled
            or all((up / name).is_dir() for name in VOC_FOLDERS)
            or (up in beside and _labels(up, up))
            or (up in near and _has_labelled_folders(up))
        )

    is_inside = any(map(is_dataset, (folder, *folder.parents)))
    if is_inside or folder in sources or any(folder.glob("*.xml")):
        raise RcnnError(
            f"{folder} is among photos or their labels. Choose another --{option}, outside them."
        )


def _has_labelled_folders(parent: Path) -> bool:
    """Whether it keeps XML and images in folders apart, or has labelled folders for splits."""
    folders = [parent / name for name in _names_in(parent) if "." not in name]
    if any(any(f.rglob("*.[xX][mM][lL]")) for f in folders if LABEL_FOLDER.fullmatch(f.name)):
        return True
    images = (each for each in folders if IMAGE_FOLDER.fullmatch(each.name))
    if any(_labels(other, each) for each in images for other in folders if other != each):
        return True
    splits = (each for each in folders if each.name.lower() in SPLIT_NAMES)
    return sum(_labels(each, each) or _has_labelled_folders(each) for each in splits) > 1


def _labels(folder: Path, images: Path) -> bool:
    """Whether some XML in `folder` is named after one of the files in `images`."""
    stems = {name[:-4] for name in _names_in(folder) if name.lower().endswith(".xml")}
    names = (name.rpartition(".") for name in (_names_in(images) if stems else ()))
    return any(stem in stems and suffix.lower() in IMAGE_SUFFIXES for stem, _, suffix in names)


def _names_in(folder: Path) -> list[str]:
    with suppress(OSError):
        return os.listdir(folder)
    return []
