"""The user's folder of prepared graphs, which all runs and models share. It may be deleted."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from rcnn.files import write_bytes

SUFFIX = ".rcnn-graph"  # No other file is ever removed, for the folder may hold a user's models.
ROOM = 2 * 10**9  # Beyond this many bytes, the graphs that were used longest ago are removed.


def folder() -> Path:
    return Path(os.environ.get("RCNN_GRAPHS") or user_cache_path("rcnn") / "graphs")


def stored(name: str, make: Callable[[], bytes]) -> bytes:
    """Return the file of that name, and make it if need be. Without a folder, it is not kept."""
    path = folder() / f"{name}{SUFFIX}"
    with suppress(OSError):
        os.utime(path)
    with suppress(OSError):
        return path.read_bytes()
    content = make()
    with suppress(OSError):
        write_bytes(path, content)
        _make_room(path.parent)
    return content


def _make_room(parent: Path) -> None:
    files = sorted(
        ((path.stat(), path) for path in parent.glob(f"*{SUFFIX}")), key=lambda f: -f[0].st_mtime
    )
    total = 0
    for facts, path in files:
        if total > ROOM:
            path.unlink()
        total += facts.st_size
