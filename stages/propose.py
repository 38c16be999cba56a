"""`propose`: candidate boxes for every image. All are stored; `propose.top` acts on reading."""

from __future__ import annotations

import io
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from rcnn.dataset.sample import Sample
from stages.cache import Shelf, Slot
from stages.stage import PerImageStage
from stages.trials import Cost, timed

if TYPE_CHECKING:
    from rcnn.arrays import Boxes


class Propose(PerImageStage):
    """By a search of the image. Its subclasses have the other sources."""

    name = "propose"
    version = 1

    def settings(self) -> dict[str, Any]:
        return self.section("propose", "top", "file")

    def files(self) -> dict[str, str]:
        return self.run.data.image_files(self.samples()) | self.given_files()

    def find(self, sample: Sample) -> Boxes:
        from rcnn.proposals import propose

        return propose(self.run.data.read(sample), self.run.settings.propose)

    def inputs(self, sample: Sample) -> list[str | None]:
        return [self.run.data.image_digests[sample]]

    def trained_on(self) -> set[str]:
        """Digests of the images that the proposals were learnt from in another run."""
        return set()

    def slot(self, sample: Sample) -> Slot:
        return self.slots(sample)[0]

    def find_slots(self, sample: Sample) -> list[Slot]:
        is_partial = sample in self.run.data.partial
        return [self._shelf.slot(*(["no proposals"] if is_partial else self.inputs(sample)))]

    @property
    def top(self) -> int:
        return self.run.settings.propose.top

    @property
    def first(self) -> slice:
        """The top ones, of a list."""
        return slice(self.top or None)

    def read(self, sample: Sample) -> Boxes:
        import numpy as np

        return np.load(self.slot(sample).path)

    def read_top(self, sample: Sample) -> Boxes:
        return self.read(sample)[self.first]

    def cost_of(self, samples: list[Sample]) -> Cost:
        if not (samples := [s for s in samples if s not in self.run.data.partial]):
            return Cost()
        seconds, boxes = timed(lambda: self.boxes_for(samples[-1]))
        return Cost(seconds / self.threads(), boxes.nbytes).times(len(samples))

    def boxes_for(self, sample: Sample) -> Boxes:
        """A partly labelled image has none: no region there is known to be background."""
        from rcnn.boxes import as_boxes

        if sample in self.run.data.partial:
            return as_boxes([])
        return self.read(sample) if self.slot(sample).digest else self.find(sample)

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
        shelf = self.shelf("recall", ".json", self.top)
        splits = {run.selection.train_split: run.data.complete}
        if len(self.samples()) == len(run.data.samples):
            splits[run.selection.test_split] = run.data.test
        return {name: self._coverage(shelf, samples) for name, samples in splits.items()}

    def _coverage(self, shelf: Shelf, samples: list[Sample]) -> dict[str, Any]:
        run = self.run
        slot = shelf.slot(
            *(d for s in samples for d in (self.slot(s).digest, run.data.label_digests[s]))
        )
        if not slot.digest:
            from rcnn.proposals.recall import coverage

            images = ((self.read(sample), run.data.labels(sample)) for sample in samples)
            slot.write_json(coverage(images, self.top))
        return slot.read_json()

    @cached_property
    def _shelf(self) -> Shelf:
        return self.shelf("proposals", ".npy", self.settings())
