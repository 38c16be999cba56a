"""`propose`: candidate boxes for every image. All are stored; `propose.top` is applied on reading."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rcnn.dataset.sample import Sample
from rcnn.errors import RcnnError
from stages.cache import Shelf, Slot
from stages.files import fingerprint
from stages.stage import PerImageStage, listing, timed

if TYPE_CHECKING:
    from rcnn.arrays import Boxes


class Propose(PerImageStage):
    name = "propose"
    version = 1

    def settings(self) -> dict[str, Any]:
        return self.section("propose", "top", "file")

    def files(self) -> dict[str, str]:
        return self.run.image_files(self.run.samples) | self.mat_digests

    def slot(self, sample: Sample) -> Slot:
        return self._slots[sample]

    def slots(self, sample: Sample) -> list[Slot]:
        return [self.slot(sample)]

    def read(self, sample: Sample) -> Boxes:
        import numpy as np

        return np.load(self.slot(sample).path)

    def read_top(self, sample: Sample) -> Boxes:
        return self.read(sample)[: self.run.settings.propose.top or None]

    def prepare(self) -> None:
        if self._mat_files and self.tally()[0]:
            missing = [sample.id for sample in self.run.samples if sample.id not in self._imported]
            if missing:
                raise RcnnError(
                    f"{self.run.settings.propose.file} has no proposals for {len(missing)} images, "
                    f"such as {missing[0]!r}. Name a folder with the .mat files of both splits."
                )

    def seconds_per_image(self, sample: Sample) -> float:
        from rcnn.proposals import propose

        if self._mat_files:
            return 0
        return timed(lambda: propose(sample.read(), self.run.settings.propose)) / self.threads()

    def worker(self) -> Callable[[Sample], None]:
        import numpy as np

        from rcnn.boxes import clip, sides
        from rcnn.proposals import propose

        def work(sample: Sample) -> None:
            image = sample.read()
            if self._mat_files:
                boxes = clip(self._imported[sample.id], image.shape)
                boxes = boxes[sides(boxes).min(1) > 0]
            else:
                boxes = propose(image, self.run.settings.propose)
            with self.slot(sample).writing() as path, open(path, "wb") as file:
                np.save(file, boxes)

        return work

    def report(self) -> dict[str, Any]:
        """Recall and MABO for each split."""
        run = self.run
        shelf = self.shelf("recall", ".json", run.settings.propose.top)
        splits = {run.train_split: run.train, run.test_split: run.test}
        return {name: self._coverage(shelf, samples) for name, samples in splits.items()}

    def _coverage(self, shelf: Shelf, samples: list[Sample]) -> dict[str, Any]:
        run = self.run
        slot = shelf.slot(
            *(d for s in samples for d in (self.slot(s).digest, run.label_digests[s]))
        )
        if not slot.digest:
            from rcnn.proposals.recall import coverage

            images = ((self.read(sample), sample.labels) for sample in samples)
            slot.write_json(coverage(images, run.settings.propose.top))
        return slot.read_json()

    @cached_property
    def _slots(self) -> dict[Sample, Slot]:
        run, shelf = self.run, self.shelf("proposals", ".npy", self.settings())
        if not self._mat_files:
            return {sample: shelf.slot(digest) for sample, digest in run.image_digests.items()}
        # A .mat file may pair boxes with images by their place in a split.
        source = fingerprint(self.mat_digests, listing(run.train), listing(run.test))
        return {s: shelf.slot(digest, s.id, source) for s, digest in run.image_digests.items()}

    @cached_property
    def _mat_files(self) -> list[Path]:
        if self.run.settings.propose.method != "mat":
            return []
        path = Path(self.run.settings.propose.file)
        if files := sorted(path.glob("[!.]*.mat")) if path.is_dir() else [path]:
            return files
        raise RcnnError(f"There is no .mat file in {path}. Correct propose.file.")

    @cached_property
    def mat_digests(self) -> dict[str, str]:
        return {path.name: self.run.digests.of(path) for path in self._mat_files}

    @cached_property
    def _imported(self) -> dict[str, Boxes]:
        from rcnn.proposals.matlab import read_mat

        dataset = self.run.dataset

        def ids_of(split: str) -> list[str]:
            return (
                [sample.id for sample in dataset.split(split)] if dataset.has_split(split) else []
            )

        return {i: boxes for path in self._mat_files for i, boxes in read_mat(path, ids_of).items()}
