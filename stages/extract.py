"""`extract`: features of every proposal, and in a file apart those of the training objects.

Kept apart, the proposals' features do not depend on the labels.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rcnn.dataset.sample import Sample
from stages.backbone import CachedBackbone
from stages.cache import Shelf, Slot
from stages.files import fingerprint
from stages.propose import Propose
from stages.run import Run
from stages.stage import PerImageStage

if TYPE_CHECKING:
    from rcnn.arrays import Boxes
    from rcnn.features.regions import RegionFeatures
    from rcnn.training import TrainingImage

# While the network works on one image, others are decoded and written.
IMAGES_IN_FLIGHT = 3


class Extract(PerImageStage):
    name = "extract"
    version = 1

    def __init__(self, run: Run, propose: Propose) -> None:
        super().__init__(run, propose)
        self.propose, self.backbone = propose, CachedBackbone(run)
        self._trained = set(run.train)
        self._training_digest: str | None = None

    def settings(self) -> dict[str, Any]:
        features = self.run.settings.features
        named = {} if features.backbone_is_file else {"features.backbone": features.backbone}
        return named | self._shape | {"propose.top": self.run.settings.propose.top}

    def files(self) -> dict[str, str]:
        features, files = self.run.settings.features, self.run.label_files(self.run.train)
        if features.backbone_is_file:
            files[Path(features.backbone).name] = self.backbone.identity
        return files

    def slots(self, sample: Sample) -> list[Slot]:
        """The proposals' file, and for a training image the objects' too."""
        run = self.run
        proposals, objects = self._shelves
        inputs = self.backbone.slot.digest, run.image_digests[sample]
        slots = [proposals.slot(*inputs, self.propose.slot(sample).digest)]
        if sample in self._trained:
            slots.append(objects.slot(*inputs, run.label_digests[sample]))
        return slots

    def training_digest(self) -> str | None:
        """Of all that training reads, or None while some of it has yet to be extracted."""
        if not self._training_digest:
            digests = []
            for sample in self.run.train:
                digests += [self.run.label_digests[sample], *(s.digest for s in self.slots(sample))]
                if None in digests[-2:]:
                    return None
            self._training_digest = fingerprint(digests)
        return self._training_digest

    def prepare(self) -> None:
        self.backbone.fetch()
        if self.tally()[0]:
            network = self.backbone.network
            self.run.console.say(f"The backbone runs on {network.device} in {network.precision}.")

    def threads(self) -> int:
        return max(IMAGES_IN_FLIGHT, self.run.hardware.workers // 4)

    def worker(self) -> Callable[[Sample], None]:
        from rcnn.features.warped import WarpedRegions
        from stages.feature_files import write_features

        network, settings = self.backbone.network, self.run.settings
        describe = WarpedRegions(network, settings.features)
        hardware = {"device": network.device.type, "precision": network.precision}

        def work(sample: Sample) -> None:
            image = sample.read()

            def fill(slot: Slot, boxes: Boxes) -> None:
                arrays = {"boxes": boxes, **describe(image, boxes)}
                with slot.writing() as path:
                    write_features(path, arrays, image_hw=image.shape[:2], **hardware)

            proposals, *objects = self.slots(sample)
            if not proposals.digest:
                fill(proposals, self.propose.read(sample)[: settings.propose.top or None])
            if objects and not objects[0].digest:
                fill(objects[0], sample.labels.trainable().boxes)

        return work

    @contextmanager
    def open_proposals(
        self, sample: Sample
    ) -> Iterator[tuple[Boxes, RegionFeatures, tuple[int, ...]]]:
        """An image's proposals, their features, and its height and width."""
        from rcnn.features.regions import Table
        from stages.feature_files import open_features

        with open_features(self.slots(sample)[0].path) as file:
            yield file["boxes"][()], Table(file), tuple(file.attrs["image_hw"])

    @contextmanager
    def open_training(self, sample: Sample, classes: dict[str, int]) -> Iterator[TrainingImage]:
        import numpy as np

        from rcnn.features.regions import Table
        from rcnn.training import TrainingImage
        from stages.feature_files import open_features

        paths = [slot.path for slot in self.slots(sample)]
        labels = sample.labels.trainable()
        gt_classes = np.array([classes[name] for name in labels.names], int)
        with open_features(paths[0]) as proposals, open_features(paths[1]) as objects:
            boxes = np.concatenate([labels.boxes, proposals["boxes"][()]])
            yield TrainingImage(labels.boxes, gt_classes, boxes, Table(objects, proposals))

    @cached_property
    def _shape(self) -> dict[str, Any]:
        """The settings that shape the files. Which head reads which stored layer is not one."""
        layers = {
            "features.layer and box_layer": "+".join(self.run.settings.features.stored_layers)
        }
        return self.section("features", "backbone", "layer", "box_layer") | layers

    @cached_property
    def _shelves(self) -> tuple[Shelf, Shelf]:
        return (
            self.shelf("features", ".h5", (self._shape, self.run.settings.propose.top)),
            self.shelf("object-features", ".h5", self._shape),
        )
