"""`propose`: candidate boxes for every image. All are stored; `propose.top` acts on reading."""

from __future__ import annotations

import io
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rcnn.dataset.sample import Sample
from rcnn.errors import RcnnError
from stages.cache import Shelf, Slot
from stages.files import fingerprint
from stages.stage import Cost, PerImageStage, listing, timed

if TYPE_CHECKING:
    from rcnn.arrays import Boxes


class Propose(PerImageStage):
    name = "propose"
    version = 1

    def settings(self) -> dict[str, Any]:
        return self.section("propose", "top", "file")

    def files(self) -> dict[str, str]:
        return self.run.data.image_files(self.run.data.samples) | self.mat_digests

    def slot(self, sample: Sample) -> Slot:
        return self._slots[sample]

    def find_slots(self, sample: Sample) -> list[Slot]:
        return [self.slot(sample)]

    def read(self, sample: Sample) -> Boxes:
        import numpy as np

        return np.load(self.slot(sample).path)

    def read_top(self, sample: Sample) -> Boxes:
        return self.read(sample)[: self.run.settings.propose.top or None]

    def prepare(self) -> None:
        if self._mat_files and self.tally()[0]:
            missing = [
                sample.id for sample in self.run.data.samples if sample.id not in self._imported
            ]
            if missing:
                raise RcnnError(
                    f"{self.run.settings.propose.file} has no proposals for {len(missing)} images, "
                    f"such as {missing[0]!r}. Name a folder with the .mat files of both splits."
                )

    def cost_of(self, samples: list[Sample]) -> Cost:
        seconds, boxes = timed(lambda: self.boxes_for(samples[-1]))
        return Cost(seconds / self.threads(), boxes.nbytes).times(len(samples))

    def boxes_for(self, sample: Sample) -> Boxes:
        from rcnn.boxes import clip, sides
        from rcnn.proposals import propose

        if self.slot(sample).digest:
            return self.read(sample)
        image = self.run.data.read(sample)
        if not self._mat_files:
            return propose(image, self.run.settings.propose)
        boxes = clip(self._imported[sample.id], image.shape)
        return boxes[sides(boxes).min(1) > 0]

    def worker(self) -> Callable[[Sample], None]:
        import numpy as np

        def work(sample: Sample) -> None:
            np.save(buffer := io.BytesIO(), self.boxes_for(sample))
            with self.slot(sample).writing() as path:
                path.write_bytes(buffer.getbuffer())

        return work

    def report(self) -> dict[str, Any]:
        """Recall and MABO for each split."""
        run = self.run
        shelf = self.shelf("recall", ".json", run.settings.propose.top)
        splits = {
            run.selection.train_split: run.data.train,
            run.selection.test_split: run.data.test,
        }
        return {name: self._coverage(shelf, samples) for name, samples in splits.items()}

    def _coverage(self, shelf: Shelf, samples: list[Sample]) -> dict[str, Any]:
        run = self.run
        slot = shelf.slot(
            *(d for s in samples for d in (self.slot(s).digest, run.data.label_digests[s]))
        )
        if not slot.digest:
            from rcnn.proposals.recall import coverage

            images = ((self.read(sample), run.data.labels(sample)) for sample in samples)
            slot.write_json(coverage(images, run.settings.propose.top))
        return slot.read_json()

    @cached_property
    def _slots(self) -> dict[Sample, Slot]:
        run, shelf = self.run, self.shelf("proposals", ".npy", self.settings())
        if not self._mat_files:
            return {sample: shelf.slot(digest) for sample, digest in run.data.image_digests.items()}
        # A .mat file may pair boxes with images by their place in a split.
        source = fingerprint(self.mat_digests, listing(run.data.train), listing(run.data.test))
        return {s: shelf.slot(digest, s.id, source) for s, digest in run.data.image_digests.items()}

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
        return {path.name: self.run.cache.digests.of(path) for path in self._mat_files}

    @cached_property
    def _imported(self) -> dict[str, Boxes]:
        from rcnn.proposals.matlab import read_mat

        dataset = self.run.datasets[0]

        def ids_of(split: str) -> list[str]:
            with suppress(RcnnError):  # the file's name ends with no split's
                return [sample.id for sample in dataset.splits.get(split)]
            return []

        return {i: boxes for path in self._mat_files for i, boxes in read_mat(path, ids_of).items()}
