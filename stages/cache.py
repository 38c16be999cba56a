"""Immutable files, found by what they were made from.

    <cache>/<kind>/<hash of version and settings>/<hash of inputs>-<digest>-<bytes>.<suffix>

A file's name is its manifest. One rename publishes both together, a listing says what is there, and
a wrong size gives away a truncated file.
"""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from stages.files import commit, file_digest, fingerprint, scratch_file


class Entry(NamedTuple):
    path: str
    digest: str


class Shelf:
    """The files of one kind that were made with the same settings."""

    def __init__(self, cache: Path, kind: str, suffix: str, *settings: Any) -> None:
        self.folder = cache / kind / fingerprint(*settings)[:16]
        self.suffix = suffix

    def slot(self, *inputs: str | None) -> "Slot":
        """The place for the result of `inputs`. None stands for one that has yet to be made."""
        return Slot(self, None if None in inputs else fingerprint(*inputs))

    @cached_property
    def entries(self) -> dict[str, Entry]:
        entries = {}
        files = os.scandir(self.folder) if self.folder.is_dir() else []
        for file in sorted(files, key=lambda file: file.name):
            match file.name.removesuffix(self.suffix).split("-"):
                case [key, digest, size] if size == str(file.stat().st_size):
                    entries[key] = Entry(file.path, digest)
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
        self.shelf.entries[self.key] = Entry(str(path), digest)

    def write_json(self, value: Any) -> None:
        with self.writing() as path:
            path.write_text(json.dumps(value))

    def read_json(self) -> Any:
        return json.loads(Path(self.path).read_bytes())
