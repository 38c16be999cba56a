"""A run's earlier models: finding them, and storing each of their large files once."""

import os
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

from rcnn.files import scratch_file
from rcnn.inference.model_folder import DESCRIPTION, HEADS
from stages.cache.digests import Digests
from stages.cache.files import fingerprint, read_json_or_empty

MODEL, PREVIOUS = "model", "previous"


def earlier_models(run: Path) -> list[Path]:
    """List the folders of a run's earlier models, the most recently replaced first."""
    folders = (path.parent for path in (run / PREVIOUS).glob(f"{MODEL}*/{DESCRIPTION}"))
    return sorted(folders, key=lambda folder: (folder.name != MODEL, -kept_number(folder)))


def kept_number(path: Path) -> int:
    """Return N for the name "NAME.kept-N", and 0 for any other."""
    number = path.name.rpartition(".kept-")[2]
    return int(number) if number.isdecimal() else 0


def identity(folder: Path, digests: Digests) -> str:
    """Return a hash that identifies a model whichever folder it is in."""
    paths = folder / DESCRIPTION, folder / HEADS
    return fingerprint([digests.of(path) for path in paths if path.is_file()])


def description(folder: Path) -> dict[str, Any]:
    """Read a model's JSON description, which is empty if it is missing or damaged."""
    return read_json_or_empty(folder / DESCRIPTION)


def link_equal_weights(run: Path, digests: Digests) -> None:
    """Hard-link the models' equal weights files, which saves space and keeps each folder whole."""
    _mend_shared_weights(run)
    by_size: dict[int, dict[int, list[Path]]] = defaultdict(lambda: defaultdict(list))
    for folder in (run / MODEL, *earlier_models(run)):
        for path in () if folder.is_symlink() else folder.rglob("*.safetensors"):
            status = path.lstat()
            by_size[status.st_size][status.st_ino].append(path)
    for inodes in by_size.values():
        originals: dict[str, Path] = {}
        for paths in inodes.values() if len(inodes) > 1 else ():
            original = originals.setdefault(digests.of(paths[0]), paths[0])
            if original != paths[0]:
                _link(original, paths)


def _mend_shared_weights(run: Path) -> None:
    """Relink shared weights to the new model's sound copy, since damage reaches all the links."""
    expected = {f: description(f).get("sha256", {}) for f in earlier_models(run)}
    for name, digest in description(run / MODEL)["sha256"].items():
        paths = (folder / name for folder, own in expected.items() if own.get(name) == digest)
        _link(run / MODEL / name, [p for p in paths if p.is_file() and p.stat().st_nlink > 1])


def _link(original: Path, copies: list[Path]) -> None:
    for path in copies:
        # A file system without hard links keeps the copy.
        with suppress(OSError), scratch_file(path.parent.parent) as link:
            os.link(original, link)
            link.replace(path)
