"""Hashing files, and writing them so that a crash leaves either the old one or the new one."""

import hashlib
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path


def sha256(path: str | Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def remembered_sha256(path: Path) -> str:
    """Return the file's SHA-256, which is computed again only if the file has changed."""
    facts = os.stat(path)
    return _of_version(path, facts.st_ino, facts.st_size, facts.st_ctime_ns)


@lru_cache
def _of_version(path: Path, *version: int) -> str:
    return sha256(path)


@contextmanager
def scratch_file(folder: Path, suffix: str = ".tmp") -> Iterator[Path]:
    """Yield an unused path in `folder`, and afterwards remove any file that is still there."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f".{uuid.uuid4().hex}{suffix}"
    try:
        yield path
    finally:
        path.unlink(missing_ok=True)


def commit(scratch: Path, path: Path) -> None:
    """Flush a scratch file to the disk, and rename it to `path` atomically."""
    with open(scratch, "r+b") as file:
        os.fsync(file.fileno())
    scratch.replace(path)


def write_bytes(path: Path, data: bytes) -> None:
    """Write a file atomically, creating its folder if need be."""
    with scratch_file(path.parent) as scratch:
        scratch.write_bytes(data)
        commit(scratch, path)


def write_text(path: Path, text: str) -> None:
    """Write a file atomically in UTF-8."""
    write_bytes(path, text.encode())
