"""`propose` for segmentation: the same regions, with their masks."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict
from functools import cached_property
from typing import TYPE_CHECKING, Any

from rcnn.dataset.sample import Sample
from rcnn.parallel import thread_map
from stages.cache import Shelf
from stages.propose import Propose
from stages.run import Run

if TYPE_CHECKING:
    from rcnn.arrays import Array, Boxes
    from rcnn.proposals.masks import Masks


class ProposeMasks(Propose):
    def __init__(self, run: Run) -> None:
        super().__init__(run)
        assert run.masks
        self.truth = run.masks

    def masks(self, sample: Sample) -> Masks:
        """The top ones."""
        return self._stored(sample).some(self.first)

    def read(self, sample: Sample) -> Boxes:
        return self._stored(sample).boxes

    def worker(self) -> Callable[[Sample], None]:
        import numpy as np

        from rcnn.proposals import propose_masks

        def work(sample: Sample) -> None:
            masks = propose_masks(self.run.data.read(sample), self.run.settings.propose)
            with self.slot(sample).writing() as path, open(path, "wb") as file:
                np.savez_compressed(file, allow_pickle=False, **asdict(masks))

        return work

    def report(self) -> dict[str, Any]:
        """For each split, the regions per image and the mean IoUs that they allow."""
        run = self.run
        splits = {run.selection.train_split: run.data.train}
        splits[run.selection.test_split] = self.truth.scored
        return {name: self._ceilings(samples) for name, samples in splits.items() if samples}

    def _ceilings(self, samples: list[Sample]) -> dict[str, float]:
        inputs = (each for s in samples for each in (self.slot(s).digest, self.truth.digest(s)))
        if not (slot := self.shelf("ceilings", ".json", self.top).slot(*inputs)).digest:
            from rcnn.segmentation.ceilings import ceilings
            from rcnn.segmentation.scoring import mean_iou

            def measure(sample: Sample) -> tuple[int, dict[str, Array]]:
                masks = self.masks(sample)
                return len(masks.boxes), ceilings(masks, self.truth.read(sample), self.truth.labels)

            regions, totals = 0, dict[str, Any]()
            for count, matrices in thread_map(measure, samples, self.run.hardware.workers):
                regions += count
                totals = {way: totals.get(way, 0) + each for way, each in matrices.items()}
            scores = {way: mean_iou(total) for way, total in totals.items()}
            slot.write_json({"regions": round(regions / len(samples))} | scores)
        return slot.read_json()

    def _stored(self, sample: Sample) -> Masks:
        import numpy as np

        from rcnn.proposals.masks import Masks

        with np.load(self.slot(sample).path) as arrays:
            return Masks(**arrays)

    @cached_property
    def _shelf(self) -> Shelf:
        return self.shelf("masks", ".npz", self.settings())
