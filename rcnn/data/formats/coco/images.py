"""Finding the image that a COCO file's `file_name` means."""

import os
from collections import defaultdict

from rcnn.data.files import (
    File,
    Files,
    normal,
    path_parts,
    split_in_name,
    split_of,
    without_image_suffix,
)
from rcnn.data.formats.pairing import distance


def stated_split(file: File) -> str | None:
    """Return the split in a label file's name, or else that of a folder called just that."""
    if found := split_in_name(file.stem):
        return found[0]
    split, other_words = split_of(file.folders) or (None, "")
    return None if other_words else split


class ImageIndex:
    """The images under a folder, by every ending of their paths without the suffix."""

    def __init__(self, files: Files) -> None:
        self._by_ending: dict[tuple[str, ...], list[File]] = defaultdict(list)
        self._folders = {name for image in files.images for name in image.folders[-1:]}
        for image in (*files.images, *files.unknown):
            parts = *image.folders, without_image_suffix(_name(image))
            for start in range(len(parts)):
                self._by_ending[parts[start:]].append(image)

    def find_all(self, file_names: list[str], labels: File) -> list[list[File]]:
        """Return the images that each name in a label file could mean.

        A namesake in another folder or split does not stand in for an image that is missing.
        """
        found, split = [self._find(name, labels) for name in file_names], stated_split(labels)
        is_filed_by_split = split and any(_split(each[0]) == split for each in found if each)
        named = [*zip(found, file_names, strict=True)]
        in_named_folder = {
            image
            for each, name in named
            for image in each
            if {*path_parts(name)[-2:-1]} & {*image.folders}
        }

        def is_namesake(image: File, name: str) -> bool:
            if folders := path_parts(name)[:-1]:
                is_meant_elsewhere = folders[-1] in self._folders or image in in_named_folder
                return is_meant_elsewhere and folders[-1] not in image.folders
            return bool(is_filed_by_split) and _split(image) not in (split, None)

        return [[image for image in each if not is_namesake(image, name)] for each, name in named]

    def _find(self, file_name: str, labels: File) -> list[File]:
        """Return the images whose paths end most like `file_name`. Several mean a tie.

        The name's first folders are often another computer's. Among equals, an image in the split
        or the subset of the `labels` wins, and then the nearest to them.
        """
        *folders, name = path_parts(file_name)
        parts = *folders, without_image_suffix(name)
        endings = (self._by_ending.get(parts[start:]) for start in range(len(parts)))
        if len(rivals := next(filter(None, endings), [])) < 2:
            return rivals

        def rank(image: File) -> tuple[object, ...]:
            is_in_split = _split(image) == stated_split(labels)
            is_in_subset = any(labels.stem.endswith(folder) for folder in image.folders)
            nearness = distance(labels.folders, image.folders)
            return not is_in_split, not is_in_subset, _name(image) != name, nearness

        best = min(map(rank, rivals))
        return [image for image in rivals if rank(image) == best]


def _name(image: File) -> str:
    return normal(os.path.basename(image.path))


def _split(image: File) -> str | None:
    found = split_of(image.folders)
    return found[0] if found else None
