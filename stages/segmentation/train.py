"""`train-overlap`: a regressor per class for each of the three features, and its threshold."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from rcnn.dataset.sample import Sample
from rcnn.parallel import thread_map
from stages.bundle import Bundle
from stages.cache import Slot, save_arrays, save_json
from stages.segmentation.extract import MaskedRegions
from stages.stage import JointDigest, SingleStage
from stages.subsets import spread

if TYPE_CHECKING:
    from rcnn.arrays import Array
    from rcnn.segmentation.overlaps import MaskedImage, Regressors
    from rcnn.training import Job

TUNING_IMAGES = 600  # plenty for one number


class TrainOverlap(SingleStage):
    name = "train-overlap"
    version = 2

    def __init__(self, regions: MaskedRegions) -> None:
        super().__init__(regions.run, regions.extract)
        self.regions, self.truth = regions, regions.truth
        self._inputs = JointDigest(
            self.run.data.train, lambda s: [*regions.digests(s), self.truth.digest(s)]
        )

    def settings(self) -> dict[str, Any]:
        own = self.section("segment", "enabled", "features")
        return own | {"propose.top": self.regions.propose.top}

    def training_files(self) -> dict[str, str]:
        return self.training_list() | self.truth.files(self.run.data.train)

    def files(self) -> dict[str, str]:
        return self.training_files()

    def slots(self) -> list[Slot]:
        """For the tensors and for the report."""
        return self._bundle().slots()

    def compute(self) -> None:
        import numpy as np

        from rcnn.segmentation.overlaps import label_weights, train_overlaps
        from rcnn.segmentation.pasting import Paster
        from rcnn.training import Job

        run, settings = self.run, self.run.settings.segment
        images = [partial(self._example, sample) for sample in run.data.train]
        tuning = spread(range(len(images)), TUNING_IMAGES)
        with run.console.progress(self.name, len(images) + len(tuning)) as advance:
            job = Job(run.hardware.workers, advance)
            weights = label_weights(np.array(self.truth.training_pixels()), settings.balance)
            trained = train_overlaps(images, weights, settings, job)
            tuned = self._thresholds(trained, tuning, job)
        pasters = {name: Paster(trained[name].of_all, tuned[name][0]) for name in trained}
        tensors = {k: v for n in pasters for k, v in pasters[n].tensors(n).items()}
        report = {n: {"threshold": t, "held_out": miou} for n, (t, miou) in tuned.items()}
        self._bundle().write(partial(save_arrays, tensors), partial(save_json, report))

    def report(self) -> dict[str, Any]:
        return self.slots()[1].read_json()

    def _bundle(self) -> Bundle:
        kinds = ("overlaps", ".safetensors"), ("overlaps-report", ".json")
        return Bundle([self.shelf(*kind, self.settings()) for kind in kinds], self._inputs())

    def _thresholds(
        self, trained: Mapping[str, Regressors], numbers: list[int], job: Job
    ) -> dict[str, tuple[float, float]]:
        """From training images, each pasted by the regressors that did not see it."""
        from rcnn.segmentation.overlaps import FOLDS
        from rcnn.segmentation.pasting import Paster, best_threshold, by_strength

        def count(number: int) -> dict[str, Array]:
            masks, described, truth = self._example(self.run.data.train[number])
            pixels, method = truth.pixels(masks, self.truth.labels), self.run.settings.segment.paste
            pasters = {
                name: Paster(each.held_out[number % FOLDS]) for name, each in trained.items()
            }
            return {
                n: by_strength(p.paste(masks, described, method), pixels)
                for n, p in pasters.items()
            }

        totals: dict[str, Any] = dict.fromkeys(trained, 0)
        for counts in thread_map(count, numbers, job.workers, ahead=1):
            totals = {name: totals[name] + counts[name] for name in totals}
            job.progress()
        return {name: best_threshold(total) for name, total in totals.items()}

    def _example(self, sample: Sample) -> MaskedImage:
        from rcnn.segmentation.overlaps import MaskedImage

        masks, described, _ = self.regions.read(sample)
        return MaskedImage(masks, described, self.truth.read(sample))
