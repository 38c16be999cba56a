"""A run as one command sees it: its data, checked, and the plan that its settings call for."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

from rcnn.data.dataset import Dataset
from rcnn.data.facts import FINE_DETAILS, choose_detail
from rcnn.data.sample import Sample
from rcnn.runtime.hardware import Hardware
from rcnn.settings import Settings
from stages.cache.store import Cache
from stages.console import Console, Silence
from stages.data.checked import CheckedData
from stages.data.masks import check_with_masks
from stages.data.selection import Selection, select
from stages.data.survey import Survey
from stages.engine.cache_keys import CacheKeys
from stages.engine.config import Config
from stages.engine.context import Context
from stages.engine.run_directory import RunDirectory
from stages.plan import Plan, plan


class Placement(NamedTuple):
    """How the per-image steps are shared with other machines."""

    scheduler: str | None = None
    shard: tuple[int, int] | None = None  # This command takes the images whose number is I mod N.


@dataclass
class Run:
    """Nothing is read until it is asked for. `settings` are as the user chose them."""

    config: Config
    settings: Settings
    out: Path
    cache: Cache
    console: Console = field(default_factory=Silence)
    hardware: Hardware = field(default_factory=Hardware)
    placement: Placement = Placement()

    @classmethod
    def open(cls, out: Path, config: Config | None = None, **others: Any) -> Self:
        """Open the run in `out`, as its `config.toml` or as `config` describes it."""
        config = config or Config.of(out)
        return cls(config, config.settings(), out, Cache(Path(str(config.cache))), **others)

    def with_settings(self, settings: Settings) -> Self:
        """Return a run that shares what it can, so that the dataset need not be read again."""
        other, ours = replace(self, settings=settings), self.settings
        if (settings.data, settings.segment.enabled) == (ours.data, ours.segment.enabled):
            other.datasets, other.data = self.datasets, self.data
            if (settings.images, settings.fine_pixels) == (ours.images, ours.fine_pixels):
                other.detail = self.detail
        return other

    @cached_property
    def datasets(self) -> list[Dataset]:
        datasets = [Dataset(Path(path), self.settings.data) for path in self.config.voc]
        for dataset in datasets:
            dataset.splits.near_duplicates = self._near_duplicates
        return datasets

    def select(self) -> Selection:
        """Choose the images to train and to score on, without opening any."""
        return select(self.datasets, self.config.train_split, self.config.test_split, self.settings)

    def check(
        self, selection: Selection, others: Iterable[Sample] = (), problems: Iterable[str] = ()
    ) -> CheckedData:
        """Inspect the selected images and `others`, knowing of some `problems` already."""
        self._survey.take(list(dict.fromkeys([*selection.samples, *others])))
        checked = CheckedData if selection.without_masks is None else check_with_masks
        return checked(self.datasets, selection, self._survey, self.settings.data, list(problems))

    @cached_property
    def data(self) -> CheckedData:
        """The selected images, inspected."""
        return self.check(self.select())

    @cached_property
    def detail(self) -> int:
        """The value of `images.detail`, which for `auto` follows from the training objects."""
        if (chosen := self.settings.images.detail) != "auto":
            return chosen
        fine_pixels = self.settings.fine_pixels
        detail, name, share = choose_detail([*map(self.data.facts, self.data.train)], fine_pixels)
        if detail > 1:
            choice = f"Using images.detail={detail}"
            if fine_pixels:
                choice = f"Looking at up to {detail * fine_pixels / 1e6:.2g} megapixels of an image"
            if detail == FINE_DETAILS[-1]:
                choice = "Looking at every pixel"
            reason = f"the median {name!r} spans only {share:.1%} of its image"
            self.console.say(f"{choice}, because {reason}.")
        return detail

    @cached_property
    def plan(self) -> Plan:
        return plan(self.settings, self.detail, Path(self.config.recipe).name)

    @cached_property
    def context(self) -> Context:
        """What the steps are given while they compute."""
        directory = RunDirectory(self.out, self.cache.digests)
        return Context(self.data, CacheKeys(self.data), directory, self.hardware, self.console)

    def _near_duplicates(self, pool: list[Sample]) -> list[list[Sample]]:
        """Serve a seeded split. Images without labels count only where the run may use them."""
        uses_all = self.settings.data.background is True or self.settings.segment.enabled
        self._survey.take(used := [sample for sample in pool if uses_all or sample.annotation_path])
        return self._survey.near_duplicates(used)

    @cached_property
    def _survey(self) -> Survey:
        return Survey(self.cache, self.config.voc, self.console, self.hardware.workers)
