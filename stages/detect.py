"""`detect`: the detections of each test image, then the result files and the model."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rcnn.dataset.sample import Sample
from stages.cache import Shelf, Slot
from stages.calibrate import fit_sigmoids
from stages.files import fingerprint
from stages.run import Run
from stages.stage import Output, PerImageStage, listing
from stages.train_bbox import TrainBbox
from stages.train_svm import TrainSvm

if TYPE_CHECKING:
    from rcnn.detection import Heads


class Detect(PerImageStage):
    name = "detect"
    version = 1

    def __init__(self, run: Run, svm: TrainSvm, bbox: TrainBbox) -> None:
        super().__init__(run, svm, bbox)
        self.svm, self.bbox, self.extract = svm, bbox, svm.extract

    def settings(self) -> dict[str, Any]:
        return self.section("detect")

    def files(self) -> dict[str, str]:
        return {
            "the test list": fingerprint(self.run.selection.test_split, listing(self.run.data.test))
        }

    def samples(self) -> list[Sample]:
        return self.run.data.test

    def find_slots(self, sample: Sample) -> list[Slot]:
        inputs = self.extract.proposals_digests(sample)
        return [self._shelves[0].slot(*inputs, *(slot.digest for slot in self._parts))]

    def worker(self) -> Callable[[Sample], None]:
        from safetensors.numpy import save

        from rcnn.detection import find_candidates
        from rcnn.model import save_parts

        self.extract.get_ready_to_read()
        *weights, sigmoids = self._parts
        if not sigmoids.digest:
            with sigmoids.writing() as path:
                save_parts(path, sigmoids=fit_sigmoids(self.svm, [slot.path for slot in weights]))
        heads = self._heads()

        def work(sample: Sample) -> None:
            with self.extract.open_regions(sample) as regions:
                found = find_candidates(*regions, heads, self.run.settings)
            with self.slots(sample)[0].writing() as path:
                path.write_bytes(save(found._asdict()))

        return work

    def outputs(self) -> list[Output]:
        model = Output("model", self._model_about, self._model_made_from, self._write_model)
        results = Output("results", self.about, self.made_from, self._write_results)
        return [model, results]

    @cached_property
    def about(self) -> str:
        """Everything that the result files depend on."""
        images = self.run.data.image_files(self.run.data.test)
        return fingerprint(self._model_about, self.files(), images, self._untrained_classes)

    def made_from(self) -> str:
        return fingerprint([self.slots(sample)[0].digest for sample in self.run.data.test])

    @cached_property
    def _model_about(self) -> str:
        propose = self.extract.propose
        return fingerprint(
            [(stage.version, stage.settings()) for stage in (propose, self.extract, self)],
            [stage.sources for stage in (self.svm, self.bbox)],
            self.extract.backbone.identity,
            self.run.data.image_files(self.run.data.train),
            propose.mat_digests,
        )

    def _model_made_from(self) -> str:
        return fingerprint([slot.digest for slot in (self.extract.backbone.slot, *self._parts)])

    def _write_model(self, folder: Path) -> None:
        from rcnn.model import save_model

        save_model(folder, self.extract.backbone.slot.path, self._heads(), self.run.settings)

    def _write_results(self, folder: Path) -> None:
        from safetensors.numpy import load_file

        from rcnn.detection import Candidates, split_results
        from rcnn.results import NO_RESULTS, write_results

        run = self.run
        images = ((s.id, Candidates(**load_file(self.slots(s)[0].path))) for s in run.data.test)
        results = split_results(images, self.svm.classes, run.settings.detect.mean_candidates)
        results |= dict.fromkeys(self._untrained_classes, NO_RESULTS)
        write_results(folder, run.selection.test_split, results)

    def _heads(self) -> Heads:
        from rcnn.model import load_heads

        return load_heads(self.svm.classes, *(slot.path for slot in self._parts))

    @property
    def _parts(self) -> list[Slot]:
        """The SVMs, the regressors and the sigmoids."""
        weights = [self.svm.slots()[0], self.bbox.slots()[0]]
        inputs = [self.extract.training_digest(), *(slot.digest for slot in weights)]
        return [*weights, self._shelves[1].slot(*inputs)]

    @cached_property
    def _untrained_classes(self) -> list[str]:
        return [n for n in self.run.data.classes(self.run.data.test) if n not in self.svm.classes]

    @cached_property
    def _shelves(self) -> list[Shelf]:
        features = self.run.settings.features
        reading = features.layer, features.box_layer, self.extract.reading()
        settings = self.section("detect", "mean_candidates"), reading
        return [self.shelf(kind, ".safetensors", settings) for kind in ("detections", "sigmoids")]
