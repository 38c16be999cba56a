"""`detect`: the detections of each test image, then the result files and the model.

An image's scored boxes are cached before NMS too, so that a tweak of NMS runs no model.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rcnn.dataset.sample import Sample
from rcnn.parallel import thread_map
from rcnn.settings import Detect as Rules
from stages.backbone import Weights
from stages.cache import Shelf, Slot
from stages.files import fingerprint
from stages.propose import Propose
from stages.propose_rpn import ProposeByModel
from stages.run import Run
from stages.run_directory import Output
from stages.stage import PerImageStage, Stage, listing, once_made
from stages.subsets import spread

if TYPE_CHECKING:
    from rcnn.analysis.negatives import Negative
    from rcnn.arrays import Array
    from rcnn.dataset.labels import Labels
    from rcnn.detection import Candidates, Scored, Sigmoids
    from rcnn.results import ClassResults

SUPPRESSION = "nms", "nms_first", "vote", "per_image"
NEGATIVE_IMAGES = 200


class Detect(PerImageStage):
    name = "detect"
    version = 4

    def __init__(self, run: Run, propose: Propose, backbone: Weights, *needs: Stage) -> None:
        super().__init__(run, *needs)
        self.propose, self.backbone = propose, backbone
        self._scoring_digest = once_made(lambda: [backbone.slot, *self.weights()])
        self._finishing_digest = once_made(self.finishing)

    def reading(self) -> Any:
        """Other sections' settings that act when boxes are scored."""
        raise NotImplementedError

    def inputs(self, sample: Sample) -> list[str | None]:
        """Digests of what is read of an image."""
        raise NotImplementedError

    def weights(self) -> list[Slot]:
        """Those that score a box."""
        raise NotImplementedError

    def scorer(self) -> Callable[[Sample], Scored]:
        raise NotImplementedError

    def heads(self) -> dict[str, Array]:
        """The model's tensors."""
        raise NotImplementedError

    def finishing(self) -> list[Slot]:
        """What this stage itself adds to the model."""
        return []

    def finish_model(self) -> Sigmoids | None:
        """Fill those slots. Returns what turns margins into probabilities, where SVMs score."""
        return None

    def settings(self) -> dict[str, Any]:
        return self.section("detect") | {
            "head.method": self.run.settings.head.method,
            "propose.top": self.propose.top,
        }

    def files(self) -> dict[str, str]:
        return {
            "the test list": fingerprint(self.run.selection.test_split, listing(self.run.data.test))
        }

    def samples(self) -> list[Sample]:
        return self.run.data.test

    def find_slots(self, sample: Sample) -> list[Slot]:
        """For the detections, and for the scored boxes behind them."""
        scored = self._scored_slot(sample)
        return [self._detections.slot(scored.key, self._finishing_digest()), scored]

    def prepare_workers(self) -> None:
        self.finish_model()

    def is_scored(self) -> bool:
        own = filter(self.run.is_own, self.run.data.test)
        return all(self.slots(sample)[1].digest for sample in own)

    def worker(self) -> Callable[[Sample], None]:
        from rcnn.detection import suppress, with_probabilities

        sigmoids, score = self.finish_model(), None
        if not self.is_scored():
            score = self.scorer()  # which may import torch

        def work(sample: Sample) -> None:
            detections, scored = self.slots(sample)
            found = suppress(scored_once(scored, sample, score), self.run.settings.detect)
            detections.write_arrays(with_probabilities(found, sigmoids)._asdict())

        return work

    def release(self) -> None:
        self.backbone.release()

    def outputs(self) -> list[Output]:
        model = Output("model", self.about_training, self._model_made_from, self._write_model)
        results = Output("results", self.about, self.made_from, self._write_results)
        return [model, results]

    @cached_property
    def about(self) -> str:
        """Everything that the result files depend on."""
        images = self.run.data.image_files(self.run.data.test)
        return fingerprint(self.about_training, self.files(), images, self._untrained_classes)

    def made_from(self) -> str:
        return fingerprint([self.slots(sample)[0].digest for sample in self.run.data.test])

    @cached_property
    def results(self) -> dict[str, ClassResults]:
        """Just as the result files have them."""
        from rcnn.detection import Candidates

        return self._by_class(lambda sample: Candidates(**self.slots(sample)[0].read_arrays()))

    def results_with(self, rules: Rules, regressed: bool = True) -> dict[str, ClassResults]:
        """From the cached scored boxes, under other rules for NMS or before box regression."""
        from rcnn.detection import Scored, suppress

        def found(sample: Sample) -> Candidates:
            scored = Scored(**self.slots(sample)[1].read_arrays())
            return suppress(scored if regressed else scored.before_regression(rules), rules)

        return self._by_class(found)

    def hard_negatives(self) -> dict[str, list[Negative]]:
        """By class. With no mining to ask, they are the model's errors on some training images."""
        from rcnn.analysis.negatives import confident_negatives

        run, score = self.run, None
        slots = {s: self._scored_slot(s) for s in spread(run.data.complete, NEGATIVE_IMAGES)}
        if not all(slot.digest for slot in slots.values()):
            score = self.scorer()

        def scored(sample: Sample) -> tuple[Sample, Scored, Labels]:
            return sample, scored_once(slots[sample], sample, score), run.data.labels(sample)

        return confident_negatives(thread_map(scored, slots, run.hardware.workers), run.classes)

    def _by_class(self, found: Callable[[Sample], Candidates]) -> dict[str, ClassResults]:
        from rcnn.detection import split_results
        from rcnn.results import NO_RESULTS

        run = self.run
        images = ((sample.id, found(sample)) for sample in run.data.test)
        results = split_results(images, run.classes, run.settings.detect.mean_candidates)
        results |= dict.fromkeys(self._untrained_classes, NO_RESULTS)
        return {name: each.as_written() for name, each in results.items()}

    def _scored_slot(self, sample: Sample) -> Slot:
        return self.scored_shelf.slot(*self.inputs(sample), self._scoring_digest())

    def _model_made_from(self) -> str:
        return fingerprint(self._scoring_digest(), self._finishing_digest())

    def _write_model(self, folder: Path) -> None:
        from rcnn.model import save_model

        run, propose = self.run, self.propose
        proposer = propose.folder if isinstance(propose, ProposeByModel) else None
        trained_on = [run.data.survey.sound[sample].image_digest for sample in run.data.train]
        save_model(
            folder,
            self.backbone.slot.path,
            run.classes,
            self.heads(),
            run.settings,
            trained_on,
            proposer,
        )

    def _write_results(self, folder: Path) -> None:
        from rcnn.results import write_results

        write_results(folder, self.run.selection.test_split, self.results)

    @cached_property
    def _untrained_classes(self) -> list[str]:
        return [n for n in self.run.data.classes(self.run.data.test) if n not in self.run.classes]

    @cached_property
    def scored_shelf(self) -> Shelf:
        settings = self.section("detect", "mean_candidates", *SUPPRESSION), self.reading()
        return self.shelf("scored", ".safetensors", settings)

    @cached_property
    def _detections(self) -> Shelf:
        return self.suppressed_shelf("detections")

    def suppressed_shelf(self, kind: str) -> Shelf:
        settings = self.section("detect", "mean_candidates"), self.reading()
        return self.shelf(kind, ".safetensors", settings)


def scored_once(slot: Slot, sample: Sample, score: Callable[[Sample], Scored] | None) -> Scored:
    """`score` may be left out if the slot is filled."""
    from rcnn.detection import Scored

    if slot.digest:
        return Scored(**slot.read_arrays())
    assert score
    slot.write_arrays((scored := score(sample))._asdict())
    return scored
