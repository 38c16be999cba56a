"""Refusals that several commands share."""

import os
from contextlib import suppress
from pathlib import Path

from rcnn.data.files import IMAGE_FOLDER, IMAGE_SUFFIXES, LABEL_FOLDER, SPLIT_NAMES
from rcnn.data.photos import Photos, is_label_file
from rcnn.errors import RcnnError
from stages.plan.common import Parts
from stages.run import Run

VOC_FOLDERS = "Annotations", "JPEGImages"
COCO_FILES = "*.coco.json", "train/*.coco.json", "annotations/instances_*.json"


def require_detector(run: Run, command: str) -> Parts:
    """Return the parts of the run's detector, or refuse the command if the run segments."""
    if not (parts := run.plan.parts):
        raise RcnnError(
            f"`rcnn {command}` is for detectors, and this run segments. To try a setting, use "
            "`rcnn segment --set KEY=VALUE`, which reruns only what that changes."
        )
    return parts


def keep_from_photos(option: str, folder: Path, photos: Photos) -> None:
    """Refuse an output folder that holds the photos, or seems to lie inside a dataset."""
    sources = photos.folders()
    # A stray labelled photo in a home folder must not close all of it, so look only nearby.
    near = {folder.parent, *(up for each in sources for up in (each, *each.parents[:2]))}

    def is_dataset(up: Path) -> bool:
        return (
            up in photos.labelled
            or all((up / name).is_dir() for name in VOC_FOLDERS)
            or (up in near and _labelled(up, up) > (0 if up in sources else 1))
            or (up in near and any(any(up.glob(name)) for name in COCO_FILES))
            or (up in near and _has_labelled_folders(up, photos))
        )

    if folder in sources or any(folder.glob("*.xml")):
        raise RcnnError(f"{folder} holds photos or their labels. Choose another --{option}.")
    for dataset in filter(is_dataset, (folder, *folder.parents)):
        raise RcnnError(
            f"{dataset} holds labelled photos, and rcnn never writes inside a dataset. "
            f"Choose another --{option}, outside it."
        )


def _has_labelled_folders(parent: Path, photos: Photos) -> bool:
    """Tell whether `parent` keeps labels and images in separate folders, or has labelled splits."""
    folders = [parent / name for name in _names_in(parent) if "." not in name]
    labels = (each for each in folders if LABEL_FOLDER.fullmatch(each.name))
    stems = {path.stem for each in labels for path in filter(is_label_file, each.rglob("*"))}
    if any(photo.stem in stems for photo in photos.paths):
        return True
    images = (each for each in folders if IMAGE_FOLDER.fullmatch(each.name))
    if any(_labelled(other, each) for each in images for other in folders if other != each):
        return True
    splits = (each for each in folders if each.name.lower() in SPLIT_NAMES)
    return sum(bool(_labelled(s, s)) or _has_labelled_folders(s, photos) for s in splits) > 1


def _labelled(folder: Path, images: Path) -> int:
    """Count the images in `images` that have a label file of the same stem in `folder`."""
    stems = {name[:-4] for name in _names_in(folder) if is_label_file(folder / name)}
    names = (name.rpartition(".") for name in (_names_in(images) if stems else ()))
    return sum(stem in stems and suffix.lower() in IMAGE_SUFFIXES for stem, _, suffix in names)


def _names_in(folder: Path) -> list[str]:
    with suppress(OSError):
        return os.listdir(folder)
    return []
