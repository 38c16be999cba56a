"""The cache's digests, and its files of bookkeeping."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

from rcnn.files import sha256

DIGITS = 32  # 128 bits


def fingerprint(*values: Any) -> str:
    """Hash plain values: strings, numbers, and lists, tuples and dicts of them."""
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:DIGITS]


def bytes_digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:DIGITS]


def file_digest(path: str | Path) -> str:
    return sha256(path)[:DIGITS]


def read_json_or_empty(path: Path) -> dict[str, Any]:
    """Read a JSON file of dispensable bookkeeping, or return {} if it is missing or damaged."""
    try:
        return dict(json.loads(path.read_bytes()))
    except (FileNotFoundError, ValueError, TypeError):
        return {}


def relocated(path: str, anchor_then: str, anchor_now: Path) -> str:
    """Return where `path` is now, if it may have moved along with a folder, its anchor.

    A path that still exists stays. Otherwise the same place relative to `anchor_now` is tried.
    """
    moved = os.path.normpath(anchor_now / os.path.relpath(path, anchor_then))
    return moved if not os.path.exists(path) and os.path.exists(moved) else path
