"""Finding the files under a folder that could belong to a dataset."""

import os
import re
import unicodedata
from functools import cache
from typing import NamedTuple

from rcnn.errors import RcnnError

IMAGE_SUFFIXES = ("jpg", "jpeg", "jfif", "png", "bmp", "tif", "tiff", "webp", "gif", "ppm", "avif")
LITTER = ("__MACOSX", "@eaDir", "$RECYCLE.BIN")
PAINTED = re.compile(r"segmentation(class|object).*|.*visuali[sz]ations?|masks", re.IGNORECASE)

# Files by which we know our own folders.
CACHE_MARK, RUN_MARK, DRAWINGS_MARK = ".rcnn-cache", "rcnn.log", ".rcnn-drawings"


SPLIT_NAMES = {
    "train": "train",
    "training": "train",
    "trainval": "trainval",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}


class File(NamedTuple):
    folders: tuple[str, ...]  # below the root; these and the stem are in NFC, for comparing
    stem: str
    path: str


class Files(NamedTuple):
    """Each in the order of the paths."""

    annotations: list[File]
    images: list[File]
    texts: list[File]


def normal(text: str) -> str:
    return unicodedata.normalize("NFC", text)


@cache
def split_of(folders: tuple[str, ...]) -> str | None:
    """The split that a folder is named for: "valid", or failing that "ILSVRC2013_DET_val"."""
    exact = [SPLIT_NAMES[name.lower()] for name in folders if name.lower() in SPLIT_NAMES]
    words = [word for name in folders for word in re.findall("[a-z]+", name.lower())]
    return next(reversed(exact or [SPLIT_NAMES[w] for w in words if w in SPLIT_NAMES]), None)


def find_files(root: str) -> Files:
    """Leaves out hidden files, archive litter, masks, painted copies, and our runs and caches."""
    found = Files([], [], [])
    kinds = {"xml": found.annotations, "txt": found.texts}

    def visit(path: str, folders: tuple[str, ...], above: frozenset[str], painted: bool) -> None:
        try:
            entries = sorted(os.scandir(path), key=lambda entry: entry.name)
        except OSError as error:
            raise RcnnError(f"Cannot list {path}: {error.strerror}. Allow or move it.") from error
        if folders and any(e.name in (CACHE_MARK, RUN_MARK, DRAWINGS_MARK) for e in entries):
            return
        for entry in entries:
            name = normal(entry.name)
            stem, _, suffix = name.rpartition(".")
            if name.startswith(".") or name in LITTER:
                continue
            if entry.is_dir():
                if (real := os.path.realpath(entry.path)) not in above:  # links may loop
                    inside_painted = painted or bool(PAINTED.fullmatch(name))
                    visit(entry.path, (*folders, name), above | {real}, inside_painted)
            elif stem and suffix.lower() in kinds:
                kinds[suffix.lower()].append(File(folders, stem, entry.path))
            elif stem and suffix.lower() in IMAGE_SUFFIXES and not painted:
                found.images.append(File(folders, stem, entry.path))

    visit(root, (), frozenset([os.path.realpath(root)]), False)
    return found
