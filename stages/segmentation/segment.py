"""`segment`: a label for every pixel of the test images, then the PNGs and the model."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rcnn.dataset.sample import Sample
from rcnn.parallel import thread_map
from rcnn.settings import Segment as Choices
from stages.cache import Shelf, Slot
from stages.files import fingerprint
from stages.run_directory import Output
from stages.segmentation.train import TrainOverlap
from stages.stage import PerImageStage, listing

if TYPE_CHECKING:
    from rcnn.arrays import Array

FOLDER = "segmentation"


class Segment(PerImageStage):
    """It labels each image's atoms by all three features, so that they can be compared."""

    name = "segment"
    version = 1

    def __init__(self, train: TrainOverlap) -> None:
        super().__init__(train.run, train)
        self.train, self.regions, self.truth = train, train.regions, train.truth
        self.features = self.run.settings.segment.features

    def settings(self) -> dict[str, Any]:
        return {"segment.features": self.features}

    def files(self) -> dict[str, str]:
        return {"the test list": listing(self.run.data.test)}

    def samples(self) -> list[Sample]:
        return self.run.data.test

    def find_slots(self, sample: Sample) -> list[Slot]:
        return [self._shelf.slot(*self.regions.digests(sample), self._tensors.digest)]

    def worker(self) -> Callable[[Sample], None]:
        import numpy as np

        from rcnn.segmentation.pasting import Paster

        tensors, method = self._tensors.read_arrays(), self.run.settings.segment.paste
        pasters = {name: Paster.from_tensors(tensors, name) for name in Choices.FEATURES}

        def work(sample: Sample) -> None:
            masks, described, image_hw = self.regions.read(sample)
            labels = {
                n: p.paste(masks, described, method).labels(p.threshold) for n, p in pasters.items()
            }
            self.slots(sample)[0].write_arrays(labels | {"image_hw": np.array(image_hw)})

        return work

    def label_map(self, sample: Sample) -> Array:
        from rcnn.images import resize_labels

        stored = self.slots(sample)[0].read_arrays()
        atoms = self.regions.propose.masks(sample).atoms
        return resize_labels(stored[self.features][atoms], tuple(stored["image_hw"].tolist()))

    def outputs(self) -> list[Output]:
        about_model = fingerprint(self.method, self.train.about_training)
        model = Output("model", about_model, lambda: str(self._tensors.digest), self._write_model)
        return [model, Output(FOLDER, self.about, self.made_from, self._write_pictures)]

    @cached_property
    def about(self) -> str:
        images = self.run.data.image_files(self.run.data.test)
        return fingerprint(self.train.about_training, self.sources, images)

    def made_from(self) -> str:
        slots = (self.slots(sample)[0] for sample in self.run.data.test)
        return fingerprint([(slot.key, slot.digest) for slot in slots])

    def _write_model(self, folder: Path) -> None:
        from rcnn.model import save_model
        from rcnn.segmentation.pasting import Paster

        run, paster = self.run, Paster.from_tensors(self._tensors.read_arrays(), self.features)
        tensors = paster.tensors(self.features)
        save_model(folder, run.pretrained.slot.path, self.truth.classes, tensors, run.settings)

    def _write_pictures(self, folder: Path) -> None:
        from rcnn.segmentation.label_maps import indexed

        def write(sample: Sample) -> None:
            (path := folder / f"{sample.id}.png").parent.mkdir(parents=True, exist_ok=True)
            indexed(self.label_map(sample)).save(path)

        list(thread_map(write, self.run.data.test, self.run.hardware.workers))

    @property
    def _tensors(self) -> Slot:
        return self.train.slots()[0]

    @cached_property
    def _shelf(self) -> Shelf:
        return self.shelf("labelled-atoms", ".safetensors", self.train.settings())
