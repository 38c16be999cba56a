"""What a step may use while it computes. The settings are not here: it has those of its record."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, cast

from rcnn.data.sample import Sample
from rcnn.runtime.hardware import Hardware
from stages.cache.store import Slot
from stages.console import Console
from stages.data.checked import CheckedData
from stages.engine.cache_keys import CacheKeys
from stages.engine.records import Record, Step
from stages.engine.run_directory import RunDirectory


@dataclass
class Context:
    """The run's data, its cache and its hardware. `loaded` holds what `loaded_once` keeps."""

    data: CheckedData
    keys: CacheKeys
    directory: RunDirectory
    hardware: Hardware
    console: Console
    loaded: dict[Hashable, Any] = field(default_factory=dict)

    def slot(self, step: Step, sample: Sample | None = None) -> Slot:
        """Return the slot of one image, or the first slot of a step that has one result."""
        return self.keys.slot(step, sample)

    def slots(self, step: Step) -> list[Slot]:
        """Return all the slots of a step that has one result."""
        return self.keys.bundle(step).slots()

    def filled(self, step: Step) -> Slot:
        """Compute a step that has one result, unless that is cached, and return its first slot."""
        if not self.slot(step).digest:
            self.keys.bundle(step).write(*step.compute(self))
            self.slot(step).checkpoint.unlink(missing_ok=True)
        return self.slot(step)

    def release(self) -> None:
        """Let go of the networks, and of all else that has been loaded."""
        self.loaded.clear()


def loaded_once[Loader: Callable[..., Any]](load: Loader) -> Loader:
    """Keep what `load(record, context, ...)` returns until the context is released."""

    @wraps(load)
    def remembered(record: Record, context: Context, *others: Hashable) -> Any:
        if (key := (load, record, *others)) not in context.loaded:
            context.loaded[key] = load(record, context, *others)
        return context.loaded[key]

    return cast(Loader, remembered)
