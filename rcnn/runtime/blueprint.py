"""Describing a frozen network without importing torch."""

import hashlib
import json
import pkgutil
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from safetensors import safe_open

from rcnn.files import remembered_sha256
from rcnn.settings import Settings

TRACED_PACKAGES = "modeling", "ops", "runtime"


class Blueprint(NamedTuple):
    """The dotted name of a subclass of `Frozen`, and the arguments that build it."""

    module: str
    files: tuple[Path, ...]  # in the safetensors format
    options: Mapping[str, Any]  # JSON's types, and settings
    int8: bool = False  # This counts only in ONNX Runtime.
    any_length: tuple[str, ...] = ()  # One graph suits the tensors whose names begin so.

    def build(self) -> Any:
        network = pkgutil.resolve_name(self.module)(*self.files, **self.options)
        return network.eval().requires_grad_(False)

    def structure_key(self) -> str:
        """Digest all that decides the graph, which the weights' shapes do but not their values."""
        shapes = [self._shapes(path) for path in self.files]
        parts = _code_digest(), self.module, self.options, self.int8, shapes
        return _digest(json.dumps(parts, default=Settings.flat, sort_keys=True).encode())

    def key(self) -> str:
        return _digest(
            " ".join([self.structure_key(), *map(remembered_sha256, self.files)]).encode()
        )

    def _shapes(self, path: Path) -> Any:
        with safe_open(path, "numpy") as file:
            fixed = [name for name in file.keys() if not name.startswith(self.any_length)]  # noqa: SIM118
            parts = zip(fixed, map(file.get_slice, fixed), strict=True)
            return file.metadata(), {name: (p.get_dtype(), p.get_shape()) for name, p in parts}


@cache
def _code_digest() -> str:
    root = Path(__file__).parent.parent
    paths = sorted(path for name in TRACED_PACKAGES for path in (root / name).rglob("*.py"))
    return _digest(b"".join(path.read_bytes() for path in [root / "arrays.py", *paths]))


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
