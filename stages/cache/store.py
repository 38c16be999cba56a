"""Immutable files, found by what they were made from.

    <cache>/<kind>/<hash of version and settings>/<hash of inputs>-<digest>-<bytes>.<suffix>

A file's name is its manifest. One rename publishes both together, a listing says what is there, and
a wrong size gives away a truncated file. The digest is checked when a command first reads the file.
"""

import json
import os
from contextlib import AbstractContextManager, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from rcnn.data.files import CACHE_MARK
from rcnn.errors import RcnnError
from rcnn.files import write_bytes, write_text
from rcnn.runtime.parallel import thread_map
from stages.cache.digests import Digests
from stages.cache.files import bytes_digest, file_digest, fingerprint, read_json_or_empty
from stages.cache.locks import locked

if TYPE_CHECKING:
    from rcnn.arrays import Array

LOCK = ".rcnn-cache-lock"
CLAIMS = ".rcnn-claims.json"  # It lies in the run directory, so that it moves with the run.


class DamagedFile(RcnnError):
    """A cache file did not match its digest. It has been removed, so a retry makes it again."""

    @property
    def path(self) -> str:
        return self.args[0]

    def __str__(self) -> str:
        return f"{self.path} was missing or damaged. Run the command again to make it anew."


class Entry(NamedTuple):
    """What the name of a finished cache file says about it."""

    path: str
    digest: str
    bytes: int


class Cache:
    """A cache folder, with the namespaces that this command has opened in it."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.digests = folder, Digests(folder, self.write_memo)
        self._namespaces: dict[str, Namespace] = {}

    def namespace(self, file: str, description: str) -> "Namespace":
        """Open the folder for a kind of `file`, such as "maps.h5", made as `description` says."""
        kind, _, suffix = file.partition(".")
        name = f"{kind}/{fingerprint(description)[:16]}"
        return self._namespaces.setdefault(name, Namespace(self.folder / name, f".{suffix}"))

    def list_afresh(self) -> None:
        """List every open namespace again, to see what other processes have written."""
        for namespace in self._namespaces.values():
            namespace.list_afresh()

    def discard_damaged(self, workers: int) -> None:
        """Check every file that this command has asked for, since damage seldom comes alone."""

        def check(slot: Slot) -> None:
            with suppress(DamagedFile):
                slot.namespace.verified(slot.key or "")

        slots = (Slot(each, key) for each in self._namespaces.values() for key in each.keys)
        list(thread_map(check, [slot for slot in slots if slot.digest], workers))

    def write_memo(self, name: str, text: str) -> None:
        """Save a file that only saves time, unless no run has created the cache yet.

        A command that only looks at data therefore creates nothing.
        """
        if (self.folder / CACHE_MARK).exists():
            write_text(self.folder / name, text)

    def exclusively(self) -> AbstractContextManager[object]:
        """Return the lock that is held while pruning, and briefly by each run as it registers."""
        return locked(self.folder / LOCK)

    def register(self, run: Path) -> None:
        """Create the cache if need be, and record the run, so that pruning respects its claims."""
        with self.exclusively():
            if not (self.folder / CACHE_MARK).exists():
                (self.folder / CACHE_MARK).touch()
            record = {"run": str(run), "cache": str(self.folder)}
            if read_json_or_empty(self.record(run)) != record:
                write_text(self.record(run), json.dumps(record))

    def claim_namespaces(self, run: Path) -> None:
        """Claim every open namespace in full before computing, so a killed run loses nothing."""
        _claim(run, read_json_or_empty(run / CLAIMS) | dict.fromkeys(self._namespaces))

    def claim_slots(self, run: Path) -> None:
        """Narrow a finished run's claims to the slots that it has asked for."""
        _claim(run, {name: sorted(namespace.keys) for name, namespace in self._namespaces.items()})

    def record(self, run: Path) -> Path:
        """Return the path of the file that registers a run with this cache."""
        return self.folder / "runs" / f"{fingerprint(str(run))}.json"


def _claim(run: Path, namespaces: dict[str, Any]) -> None:
    if read_json_or_empty(run / CLAIMS) != namespaces:
        write_text(run / CLAIMS, json.dumps(namespaces))


class Namespace:
    """The files of one kind that were made with the same settings."""

    def __init__(self, folder: Path, suffix: str) -> None:
        self.folder, self.suffix = folder, suffix
        self.keys: set[str] = set()  # asked for by this command
        self.verified_paths: set[str] = set()  # written or checked by this command

    def slot(self, *inputs: str | None) -> "Slot":
        """Return the slot for the result of `inputs`, and note that this command uses it.

        None stands for an input that has yet to be made, and gives a slot without a key.
        """
        if None in inputs:
            return Slot(self, None)
        self.keys.add(key := fingerprint(*inputs))
        return Slot(self, key)

    def bytes_asked_for(self) -> int:
        """Sum the sizes of the files that this command has asked for."""
        return sum(self.entries[key].bytes for key in self.keys & self.entries.keys())

    def verified(self, key: str) -> str:
        """Return a file's path after checking its digest, or remove it and raise `DamagedFile`."""
        path, digest, _ = self.entries[key]
        if path not in self.verified_paths:
            try:
                is_intact = file_digest(path) == digest
            except FileNotFoundError:
                is_intact = False
            if not is_intact:
                Path(path).unlink(missing_ok=True)
                raise DamagedFile(path)
            self.verified_paths.add(path)
        return path

    def list_afresh(self) -> None:
        """Add other processes' files. Known entries stay, since this command may have used them."""
        if "entries" in vars(self):
            self.entries = self._listed() | self.entries

    @cached_property
    def entries(self) -> dict[str, Entry]:
        """List the folder's finished files by key, leaving out any of the wrong size."""
        return self._listed()

    def _listed(self) -> dict[str, Entry]:
        entries = {}
        files = list(os.scandir(self.folder)) if self.folder.is_dir() else []
        for file in sorted(files, key=lambda file: file.name):
            match file.name.removesuffix(self.suffix).split("-"):
                case [key, digest, size] if size == str(file.stat().st_size):
                    entries[key] = Entry(file.path, digest, int(size))
        return entries


class Slot(NamedTuple):
    """The place of one result in the cache. `key` is None until all its inputs are made."""

    namespace: Namespace
    key: str | None

    @property
    def digest(self) -> str | None:
        """Return the digest of the file's content, or None while the slot is empty."""
        entry = self.namespace.entries.get(self.key or "")
        return entry.digest if entry else None

    @property
    def path(self) -> str:
        """Return the path to read the file from, after verifying its content."""
        return self.namespace.verified(self.key or "")

    @property
    def checkpoint(self) -> Path:
        """Return the path at which the fit that will fill this slot saves its state."""
        return self.namespace.folder / f"{self.key}.partial"

    def write(self, data: bytes) -> None:
        """Fill the slot atomically."""
        assert self.key, "Its inputs must be made first."
        digest, namespace = bytes_digest(data), self.namespace
        path = namespace.folder / f"{self.key}-{digest}-{len(data)}{namespace.suffix}"
        write_bytes(path, data)
        namespace.entries[self.key] = Entry(str(path), digest, len(data))
        namespace.verified_paths.add(str(path))

    def forget(self) -> None:
        """Treat the slot as empty, but leave its file on the disk."""
        self.namespace.entries.pop(self.key or "", None)

    def discard(self) -> None:
        """Empty the slot and delete its file."""
        if entry := self.namespace.entries.pop(self.key or "", None):
            Path(entry.path).unlink(missing_ok=True)

    def read_arrays(self) -> "dict[str, Array]":
        from safetensors.numpy import load_file

        return load_file(self.path)

    def read_json(self) -> Any:
        return json.loads(Path(self.path).read_bytes())


def json_bytes(value: Any) -> bytes:
    return f"{json.dumps(value, indent=2)}\n".encode()


def arrays_bytes(arrays: "dict[str, Array]") -> bytes:
    """Serialise named arrays as a safetensors file."""
    from safetensors.numpy import save

    return save({name: array.copy(order="C") for name, array in arrays.items()})
