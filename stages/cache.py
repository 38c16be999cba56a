"""Immutable files, found by what they were made from.

    <cache>/<kind>/<hash of version and settings>/<hash of inputs>-<digest>-<bytes>.<suffix>

A file's name is its manifest. One rename publishes both together, a listing says what is there, and
a wrong size gives away a truncated file.
"""

import json
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from rcnn.dataset.files import CACHE_MARK
from stages.digests import Digests
from stages.files import commit, file_digest, fingerprint, read_notes, scratch_file, write_text

if TYPE_CHECKING:
    from rcnn.arrays import Array

LOCK = ".rcnn-cache-lock"


class Entry(NamedTuple):
    path: str
    digest: str
    bytes: int


class Cache:
    def __init__(self, folder: Path) -> None:
        self.folder, self.digests = folder, Digests(folder, self.write_memo)
        self._shelves: dict[str, Shelf] = {}

    def shelf(self, kind: str, suffix: str, *settings: Any) -> "Shelf":
        name = f"{kind}/{fingerprint(*settings)[:16]}"
        return self._shelves.setdefault(name, Shelf(self.folder / name, suffix))

    def list_afresh(self) -> None:
        """See what other processes have written."""
        for shelf in self._shelves.values():
            vars(shelf).pop("entries", None)

    def write_memo(self, name: str, text: str) -> None:
        """Save what only spares time, if a run has made the cache: looking creates nothing."""
        if (self.folder / CACHE_MARK).exists():
            write_text(self.folder / name, text)

    def exclusively(self) -> AbstractContextManager[object]:
        """Held while pruning, and for a moment by each run as it makes itself known."""
        from filelock import FileLock

        return FileLock(self.folder / LOCK)

    def enrol(self, run: Path) -> None:
        """Make the cache if need be. From now on, pruning waits for this run."""
        with self.exclusively():
            if not (self.folder / CACHE_MARK).exists():
                (self.folder / CACHE_MARK).touch()
            if not read_notes(self.record(run)):
                self._claim(run, {})

    def claim_shelves(self, run: Path) -> None:
        """Before computing: should the run be killed, all that it may have written stays in use."""
        self._claim(run, read_notes(self.record(run))["shelves"] | dict.fromkeys(self._shelves))

    def claim_slots(self, run: Path) -> None:
        """Once done: the run uses the slots that it has asked for, and no others."""
        self._claim(run, {name: sorted(shelf.keys) for name, shelf in self._shelves.items()})

    def _claim(self, run: Path, shelves: dict[str, Any]) -> None:
        record = {"run": str(run), "cache": str(self.folder), "shelves": shelves}
        if read_notes(self.record(run)) != record:
            write_text(self.record(run), json.dumps(record))

    def record(self, run: Path) -> Path:
        return self.folder / "runs" / f"{fingerprint(str(run))}.json"


class Shelf:
    """The files of one kind that were made with the same settings."""

    def __init__(self, folder: Path, suffix: str) -> None:
        self.folder, self.suffix = folder, suffix
        self.keys: set[str] = set()  # asked for by this command

    def slot(self, *inputs: str | None) -> "Slot":
        """The place for the result of `inputs`. None stands for one that has yet to be made."""
        if None in inputs:
            return Slot(self, None)
        self.keys.add(key := fingerprint(*inputs))
        return Slot(self, key)

    def bytes_asked_for(self) -> int:
        return sum(self.entries[key].bytes for key in self.keys & self.entries.keys())

    @cached_property
    def entries(self) -> dict[str, Entry]:
        entries = {}
        files = list(os.scandir(self.folder)) if self.folder.is_dir() else []
        for file in sorted(files, key=lambda file: file.name):
            match file.name.removesuffix(self.suffix).split("-"):
                case [key, digest, size] if size == str(file.stat().st_size):
                    entries[key] = Entry(file.path, digest, int(size))
        return entries


class Slot(NamedTuple):
    shelf: Shelf
    key: str | None

    @property
    def digest(self) -> str | None:
        """Of the content, or None while the slot is empty."""
        entry = self.shelf.entries.get(self.key or "")
        return entry.digest if entry else None

    @property
    def path(self) -> str:
        return self.shelf.entries[self.key or ""].path

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """A path to write to. The file fills the slot if the block ends without error."""
        assert self.key, "inputs are made first"
        with scratch_file(self.shelf.folder) as scratch:
            yield scratch
            digest, size = file_digest(scratch), scratch.stat().st_size
            path = self.shelf.folder / f"{self.key}-{digest}-{size}{self.shelf.suffix}"
            commit(scratch, path)
        self.shelf.entries[self.key] = Entry(str(path), digest, size)

    def discard(self) -> None:
        if entry := self.shelf.entries.pop(self.key or "", None):
            Path(entry.path).unlink(missing_ok=True)

    def write_json(self, value: Any) -> None:
        with self.writing() as path:
            path.write_text(json.dumps(value))

    def write_arrays(self, arrays: "dict[str, Array]") -> None:
        from safetensors.numpy import save

        with self.writing() as path:
            path.write_bytes(save({name: array.copy(order="C") for name, array in arrays.items()}))

    def read_arrays(self) -> "dict[str, Array]":
        from safetensors.numpy import load_file

        return load_file(self.path)

    def read_json(self) -> Any:
        return json.loads(Path(self.path).read_bytes())
