"""Finding the files under a folder that could belong to a dataset."""

import os
import re
import unicodedata
from functools import cache
from typing import NamedTuple

from rcnn.errors import RcnnError

IMAGE_SUFFIXES = ("jpg", "jpeg", "jfif", "png", "bmp", "tif", "tiff", "webp", "gif", "ppm", "avif")
LITTER = ("__MACOSX", "@eaDir", "$RECYCLE.BIN")
OTHER_CHALLENGES = ("CLS-LOC", "VID")  # which ILSVRC unpacks beside DET
PAINTED = re.compile(r"segmentation(class|object).*|.*visuali[sz]ations?|masks?", re.IGNORECASE)

# Files by which we know our own folders.
CACHE_MARK, RUN_MARK, DRAWINGS_MARK = ".rcnn-cache", "rcnn.log", ".rcnn-drawings"


SPLIT_NAMES = {
    "train": "train",
    "training": "train",
    "trainval": "trainval",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "eval": "val",
    "test": "test",
    "testing": "test",
}
FILLER = re.compile(r"(data)?sets?|data|lists?|ids|txt|im(age|g)s?|labels?|annotations?|bbox|voc")


class File(NamedTuple):
    folders: tuple[str, ...]  # below the root; these and the stem are in NFC, for comparing
    stem: str
    path: str


class Files(NamedTuple):
    """Each in the order of the paths."""

    annotations: list[File]
    images: list[File]
    texts: list[File]
    tables: list[File]  # MATLAB's


def normal(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def split_in_name(name: str) -> tuple[str, str] | None:
    """The split that a folder or list is named for, and the rest of the name, but for filler.

    "TrainSet" gives ("train", ""), "cells_valid" ("val", "cells") and "test tube" ("test", "tube").
    """
    words = [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]
    splits = [SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES]
    rest = [word for word in words if word not in SPLIT_NAMES and not FILLER.fullmatch(word)]
    return (splits[0], " ".join(rest)) if len(splits) == 1 else None


@cache
def split_of(folders: tuple[str, ...]) -> tuple[str, str] | None:
    """That of the deepest folder with the plainest name."""
    named = [found for name in reversed(folders) if (found := split_in_name(name))]
    return min(named, key=lambda found: bool(found[1]), default=None)


def find_files(root: str) -> Files:
    """Leaves out hidden files, archive litter, masks, painted copies, and our runs and caches."""
    found = Files([], [], [], [])
    kinds = {"xml": found.annotations, "txt": found.texts, "mat": found.tables}

    def visit(path: str, folders: tuple[str, ...], above: frozenset[str], painted: bool) -> None:
        try:
            entries = sorted(os.scandir(path), key=lambda entry: entry.name)
        except OSError as error:
            raise RcnnError(f"Cannot list {path}: {error.strerror}. Allow or move it.") from error
        if folders and any(e.name in (CACHE_MARK, RUN_MARK, DRAWINGS_MARK) for e in entries):
            return
        painted &= not any(e.name.endswith(".xml") for e in entries)  # a class may be "masks"
        unwanted = LITTER + OTHER_CHALLENGES * any(entry.name == "DET" for entry in entries)
        for entry in entries:
            name = normal(entry.name)
            stem, _, suffix = name.rpartition(".")
            if name.startswith(".") or name in unwanted:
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
