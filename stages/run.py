"""Everything that the stages of one command share."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple, Self

from rcnn.dataset import Dataset, open_dataset
from rcnn.dataset.facts import needed_detail
from rcnn.dataset.sample import Sample
from rcnn.hardware import Hardware
from rcnn.settings import Settings
from stages.backbone import PretrainedWeights
from stages.cache import Cache
from stages.check import CheckedData
from stages.console import Console
from stages.mask_truth import MaskTruth
from stages.run_directory import RunDirectory
from stages.selection import Selection, select
from stages.survey import Survey


class Placement(NamedTuple):
    """How the per-image stages are shared with other machines."""

    scheduler: str | None = None
    shard: tuple[int, int] | None = None  # this command takes the images whose number is I mod N


@dataclass
class Run:
    vocs: list[Path]
    out: Path
    cache: Cache
    chosen_settings: Settings
    chosen_splits: tuple[str | None, str | None]
    hardware: Hardware
    console: Console
    recipe: str  # only to show
    placement: Placement = Placement()
    masks: MaskTruth | None = None  # in a run that segments, once its data is checked

    def with_settings(self, settings: Settings) -> Self:
        """It shares what it can, so that the dataset need not be read again."""
        other = replace(self, chosen_settings=settings)
        ours = self.chosen_settings
        if (settings.data, settings.segment.enabled) == (ours.data, ours.segment.enabled):
            other.datasets, other.selection, other.data = self.datasets, self.selection, self.data
            if settings.images == ours.images:
                other.detail = self.detail
        return other

    def is_own(self, sample: Sample) -> bool:
        return not self.placement.shard or sample in self._shard

    @cached_property
    def _shard(self) -> set[Sample]:
        number, count = self.placement.shard or (0, 1)
        return set(self.data.samples[number % count :: count])

    @cached_property
    def datasets(self) -> list[Dataset]:
        datasets = [open_dataset(path) for path in self.vocs]
        for dataset in datasets:
            dataset.splits.near_duplicates = self._near_duplicates
        return datasets

    def _near_duplicates(self, pool: list[Sample]) -> list[list[Sample]]:
        """For a seeded split. Images without XML count only where the run may use them."""
        uses_all = self.chosen_settings.data.background or self.chosen_settings.segment.enabled
        self._survey.take(used := [sample for sample in pool if uses_all or sample.annotation_path])
        return self._survey.near_duplicates(used)

    @cached_property
    def _survey(self) -> Survey:
        return Survey(self.cache, list(map(str, self.vocs)), self.console, self.hardware.workers)

    @cached_property
    def selection(self) -> Selection:
        return select(self.datasets, *self.chosen_splits, self.chosen_settings)

    @cached_property
    def data(self) -> CheckedData:
        return self.check(self.selection)

    def check(
        self, selection: Selection, others: Iterable[Sample] = (), problems: Iterable[str] = ()
    ) -> CheckedData:
        """Inspect the selected images and `others`, knowing of `problems` already."""
        survey = self._survey
        survey.take(list(dict.fromkeys([*selection.samples, *others])))
        checked = partial(
            CheckedData, self.datasets, selection, survey, self.chosen_settings.data, list(problems)
        )
        data = checked()
        if self.chosen_settings.segment.enabled:
            while faults := (masks := MaskTruth(data, self.cache)).inspect(self.hardware.workers):
                for sample, fault in faults.items():
                    survey.reject(sample, fault)
                data = checked()
            data.problems += masks.problems()
            self.masks = masks
        return data

    @cached_property
    def settings(self) -> Settings:
        """As chosen, with nothing left to work out."""
        return self.chosen_settings.for_stages(self.detail)

    @cached_property
    def directory(self) -> RunDirectory:
        return RunDirectory(self.out, self.cache.digests)

    @cached_property
    def classes(self) -> list[str]:
        return self.data.classes(self.data.train)

    @cached_property
    def pretrained(self) -> PretrainedWeights:
        return PretrainedWeights(self)

    @cached_property
    def detail(self) -> int:
        if (chosen := self.chosen_settings.images.detail) != "auto":
            return chosen
        detail, name, share = needed_detail(map(self.data.facts, self.data.train))
        if detail > 1:
            self.console.say(
                f"Using images.detail={detail}: {name!r} spans {share:.1%} of an image."
            )
        return detail
