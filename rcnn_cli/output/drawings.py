"""The pictures that `--draw` and `--masks` save. They only ever replace pictures that rcnn drew."""

import os
from collections import defaultdict
from collections.abc import Iterable
from itertools import count
from pathlib import Path
from typing import Any

from rcnn.data.files import DRAWINGS_MARK, SIGNATURE, is_drawing
from rcnn.files import commit, scratch_file


def drawing_paths(stems: Iterable[str], folder: Path, suffix: str = "jpg") -> list[Path]:
    """Return a path for each stem, numbered where it would clash with another or a user's file."""
    paths, taken = [], set()
    numbers: dict[str, Any] = defaultdict(lambda: count(1))
    for stem in stems:
        for number in numbers[stem]:
            path = folder / f"{stem}{f'-{number}' if number > 1 else ''}.{suffix}"
            is_free = not os.path.lexists(path) or (path.is_file() and is_drawing(path))
            if is_free and path.name.casefold() not in taken:
                break
        paths.append(path)
        taken.add(path.name.casefold())
    return paths


def make_folder(folder: Path) -> None:
    """Create the folder, and mark it if it is empty, so that it is never taken for a dataset's."""
    folder.mkdir(parents=True, exist_ok=True)
    if not any(folder.iterdir()):
        (folder / DRAWINGS_MARK).touch()


def save_drawing(picture: Any, path: Path) -> None:
    """Save a PIL image atomically as PNG or JPEG, with rcnn's signature in its comment."""
    from PIL.PngImagePlugin import PngInfo

    (notes := PngInfo()).add_text("Comment", SIGNATURE)
    with scratch_file(path.parent) as scratch:
        if path.suffix == ".png":
            picture.save(scratch, "PNG", pnginfo=notes)
        else:
            picture.save(scratch, "JPEG", quality=92, comment=SIGNATURE)
        commit(scratch, path)
