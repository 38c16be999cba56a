"""Everything that the stages of one command share."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Protocol

from rcnn.dataset import Dataset, open_dataset
from rcnn.dataset.sample import Sample
from rcnn.hardware import Hardware
from rcnn.settings import Settings
from stages.census import choose_detail
from stages.digests import Digests


class Console(Protocol):
    def say(self, text: str) -> None: ...

    def progress(self, label: str, total: int) -> AbstractContextManager[Callable[[], object]]:
        """Gives a function to call after each of `total` steps."""


@dataclass
class Run:
    voc: Path
    out: Path
    cache: Path
    chosen_settings: Settings
    hardware: Hardware
    console: Console
    chosen_splits: tuple[str | None, str | None] = (None, None)

    @cached_property
    def settings(self) -> Settings:
        """As chosen, with `images.detail` multiplied in."""
        return self.chosen_settings.at_detail(self.detail)

    @cached_property
    def detail(self) -> int:
        if (chosen := self.chosen_settings.images.detail) != "auto":
            return chosen
        return choose_detail(self)

    @cached_property
    def dataset(self) -> Dataset:
        return open_dataset(self.voc)

    @cached_property
    def train_split(self) -> str:
        return self.chosen_splits[0] or self.dataset.default_splits()[0]

    @cached_property
    def test_split(self) -> str:
        return self.chosen_splits[1] or self.dataset.default_splits()[1]

    @cached_property
    def train(self) -> list[Sample]:
        return self.dataset.split(self.train_split)

    @cached_property
    def test(self) -> list[Sample]:
        return self.dataset.split(self.test_split)

    @cached_property
    def samples(self) -> list[Sample]:
        return list(dict.fromkeys(self.train + self.test))

    @cached_property
    def digests(self) -> Digests:
        return Digests(self.cache / "digests")

    @cached_property
    def image_digests(self) -> dict[Sample, str]:
        return {sample: self.digests.of(sample.image_path) for sample in self.samples}

    @cached_property
    def label_digests(self) -> dict[Sample, str]:
        return {sample: self.digests.of(sample.annotation_path) for sample in self.samples}

    def image_files(self, samples: list[Sample]) -> dict[str, str]:
        """Digests by a name that survives moving the dataset."""
        return {self._name(s.image_path): self.image_digests[s] for s in samples}

    def label_files(self, samples: list[Sample]) -> dict[str, str]:
        return {self._name(s.annotation_path): self.label_digests[s] for s in samples}

    def _name(self, path: str) -> str:
        return path.removeprefix(f"{self.voc}/")
