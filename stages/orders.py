"""A stage's work as another process gets it: a few names, from which it rebuilds the run.

That process reads the dataset and fills the cache itself, so no features travel.
"""

import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Self

from rcnn.dataset.files import CACHE_MARK
from rcnn.errors import RcnnError
from rcnn.hardware import Hardware
from rcnn.parallel import one_core_each, thread_map
from rcnn.settings import Settings
from stages.cache import Cache
from stages.plan import plan
from stages.run import Run
from stages.stage import PerImageStage, Stage

_loading = threading.Lock()


@dataclass(frozen=True)
class Order:
    vocs: list[Path] = field(compare=False)
    out: Path
    cache: Path
    settings: Settings = field(compare=False)
    splits: tuple[str | None, str | None]
    hardware: Hardware
    stage_name: str
    lineage: str
    token: str = field(default_factory=lambda: uuid.uuid4().hex)  # so the cache is listed afresh

    @classmethod
    def of(cls, stage: Stage) -> Self:
        run = stage.run
        places = run.vocs, run.out, run.cache.folder
        return cls(
            *places, run.chosen_settings, run.chosen_splits, run.hardware, stage.name, stage.lineage
        )

    def on(self, device: str, workers: int) -> Self:
        return replace(self, hardware=replace(self.hardware, device=device, workers=workers))

    def stage(self) -> Stage:
        if unseen := [p for p in (*self.vocs, self.cache / CACHE_MARK) if not p.exists()]:
            raise RcnnError(
                f"A worker cannot see {unseen[0]}. Put the dataset and --cache on a file system "
                "that every machine has at the same path."
            )
        cache, settings = Cache(self.cache), self.settings
        run = Run(self.vocs, self.out, cache, settings, self.splits, self.hardware, _Silence(), "")
        stage = next(stage for stage in plan(run) if stage.name == self.stage_name)
        if stage.lineage != self.lineage:
            raise RcnnError(
                "A worker sees other files, or has another version of rcnn. Install the same one "
                "everywhere, and run the command again."
            )
        return stage


def fill(order: Order, numbers: Sequence[int], threads: int | None = None) -> int:
    """Compute those of a per-image stage's images, and return how many they are."""
    with _loading:
        stage, work = _loaded(order)
    return len(list(thread_map(work, numbers, threads or stage.threads())))


@lru_cache(maxsize=2)  # two runs may share a cluster
def _loaded(order: Order) -> tuple[PerImageStage, Callable[[int], None]]:
    stage = order.stage()
    assert isinstance(stage, PerImageStage)
    one_core_each()  # for as long as this process lives
    work, samples = stage.worker(), stage.samples()
    return stage, lambda number: work(samples[number])


def forget() -> None:
    """Let go of the networks that were loaded."""
    _loaded.cache_clear()


class _Silence:
    def say(self, text: str) -> None:
        pass

    @contextmanager
    def progress(self, label: str, total: int) -> Iterator[Callable[[], object]]:
        yield lambda: None
