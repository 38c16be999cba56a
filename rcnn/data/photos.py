"""Finding the photos and videos that a detector is given, and counting what is left out."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from rcnn.data.files import CACHE_MARK, IMAGE_SUFFIXES, LITTER, NOT_IMAGES, is_drawing, is_video
from rcnn.data.formats.yolo.rows import has_rows
from rcnn.errors import RcnnError
from rcnn.text import some_of


class Photos:
    """The files that were named, and the images at any depth and through links in named folders.

    A folder's videos count only if it has no images, since one may take longer than all of those.
    """

    def __init__(self, given: Sequence[Path]) -> None:
        self._left_out: dict[str, list[str]] = defaultdict(list)
        self._visited: set[Path] = set()
        self._label_stems: set[str] = set()
        self.labelled: set[Path] = set()  # the given folders that hold labels for their photos
        found: list[Path] = []
        for path in given:
            if not path.exists():
                raise RcnnError(f"There is no file or folder {path}. Check the path.")
            self._label_stems.clear()
            found += (own := self._in_folder(path) if path.is_dir() else [path])
            if any(photo.stem in self._label_stems for photo in own):
                self.labelled.add(path.resolve())
        self.paths = list(dict.fromkeys(found))
        if not self.paths:
            nothing = f"There are no images in {', '.join(map(str, given))}."
            raise RcnnError("\n".join([nothing, *self.notes()]))

    def folders(self) -> set[Path]:
        """Return the folders that hold the photos, with links resolved."""
        return {folder.resolve() for folder in {path.parent for path in self.paths}}

    def notes(self) -> list[str]:
        """Return a line for each kind of file that was left out."""
        return [
            f"{kind}, left out: {len(paths):,} ({some_of(paths, 3)})."
            for kind, paths in self._left_out.items()
        ]

    def _in_folder(self, folder: Path) -> list[Path]:
        files = list(self._below(folder))
        if 0 < len(videos := [str(path) for path in files if is_video(path)]) < len(files):
            self._left_out["Videos among photos, which are read only by name"] += videos
            return [path for path in files if not is_video(path)]
        return files

    def _below(self, folder: Path) -> Iterator[Path]:
        if (real := folder.resolve()) in self._visited:  # Links may loop.
            return
        self._visited.add(real)
        try:
            entries = sorted(folder.iterdir(), key=lambda path: (path.is_symlink(), path.name))
        except OSError:
            self._left_out["Folders that cannot be listed"].append(str(folder))
            return
        self._label_stems.update(path.stem for path in filter(is_label_file, entries))
        for path in entries:
            if kind := _reason_to_leave_out(path):
                self._left_out[kind].append(str(path))
            elif path.is_dir():
                yield from self._below(path)
            else:
                yield path


def is_label_file(path: Path) -> bool:
    """Tell whether a file could hold one image's VOC or YOLO labels."""
    suffix = path.suffix.lower()
    return suffix == ".xml" or (suffix == ".txt" and path.is_file() and has_rows(str(path)))


def _reason_to_leave_out(path: Path) -> str | None:
    if path.name.startswith(".") or path.name in LITTER:
        return "Hidden files and folders"
    if not os.path.exists(path):
        return "Broken links"
    if path.is_dir():
        return "Caches" if os.path.exists(path / CACHE_MARK) else None
    suffix = path.suffix[1:].lower()
    is_known = suffix in IMAGE_SUFFIXES or is_video(path)
    if not path.is_file() or not (is_known or _holds_an_image(path, suffix)):
        return "Files that are not images"
    with suppress(OSError):  # An unreadable photo is reported when its turn comes.
        return "Pictures that rcnn drew" if is_drawing(path) else None
    return None


def _holds_an_image(path: Path, suffix: str) -> bool:
    from rcnn.data.decoding import is_image

    return suffix not in NOT_IMAGES and is_image(path)
