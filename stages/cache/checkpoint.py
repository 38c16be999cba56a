"""A fit's state, saved now and then beside the slot that it is going to fill."""

import math
import time
from collections.abc import Callable
from zipfile import BadZipFile

import numpy as np

from rcnn.arrays import Array
from rcnn.files import commit, scratch_file
from rcnn.training.job import Checkpoint
from stages.cache.store import Slot

SECONDS = 50  # between saves
SLOW_SAVE = 3  # seconds


class CheckpointFile(Checkpoint):
    """A checkpoint in the cache. With `saves` off, it restores the state but never writes it."""

    def __init__(self, slot: Slot, saves: bool = True) -> None:
        self._path = slot.checkpoint
        self._due = time.monotonic() + SECONDS if saves else math.inf

    def restore(self) -> dict[str, Array]:
        """Return the saved state, which is empty if the file is missing or damaged."""
        try:
            with np.load(self._path) as arrays:
                return dict(arrays)
        except (FileNotFoundError, EOFError, ValueError, BadZipFile):
            return {}

    def offer(self, state: Callable[[], dict[str, Array]]) -> None:
        """Save the state if a save is due."""
        if (started := time.monotonic()) >= self._due:
            with scratch_file(self._path.parent) as scratch:
                with open(scratch, "wb") as file:
                    np.savez(file, allow_pickle=False, **state())
                commit(scratch, self._path)
            # A large network's state takes seconds to write, and is then saved less often.
            self._due = (now := time.monotonic()) + SECONDS * max(1, (now - started) / SLOW_SAVE)
