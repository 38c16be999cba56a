"""Describing a frozen network without importing torch."""

import hashlib
import json
import os
import pkgutil
from collections.abc import Mapping
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from rcnn.settings import Settings

TRACED_PACKAGES = "modeling", "ops", "runtime"


class Blueprint(NamedTuple):
    """The dotted name of a subclass of `Frozen`, and the arguments that build it."""

    module: str
    files: tuple[Path, ...]  # in the safetensors format
    options: Mapping[str, Any]  # JSON's types, and settings
    int8: bool = False  # This counts only in ONNX Runtime.
    pools_memory: bool = False  # Attention's matrices are too large to allocate anew each time.

    def build(self) -> Any:
        network = pkgutil.resolve_name(self.module)(*self.files, **self.options)
        return network.eval().requires_grad_(False)

    def structure_key(self) -> str:
        """Digest all that decides the graph, which the weights' shapes do but not their values."""
        parts = _code_digest(), self.module, self.options, self.int8, [*map(_header, self.files)]
        return _digest(json.dumps(parts, default=Settings.flat, sort_keys=True).encode())

    def key(self) -> str:
        return _digest(" ".join([self.structure_key(), *map(file_digest, self.files)]).encode())


def file_digest(path: Path) -> str:
    """Return the file's SHA-256, which is computed again only if the file has changed."""
    facts = os.stat(path)
    return _file_digest(path, facts.st_ino, facts.st_size, facts.st_ctime_ns)


@lru_cache
def _file_digest(path: Path, *version: int) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _header(path: Path) -> Any:
    """Read the names, types and shapes of a file's tensors, and its metadata."""
    with open(path, "rb") as file:
        return json.loads(file.read(int.from_bytes(file.read(8), "little")))


@cache
def _code_digest() -> str:
    root = Path(__file__).parent.parent
    paths = sorted(path for name in TRACED_PACKAGES for path in (root / name).rglob("*.py"))
    return _digest(b"".join(path.read_bytes() for path in [root / "arrays.py", *paths]))


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
