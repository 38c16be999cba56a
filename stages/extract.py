"""`extract`: what its two methods share, and how later stages read regions from either."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rcnn.dataset.sample import Sample
from stages.backbone import CachedBackbone
from stages.files import fingerprint
from stages.propose import Propose
from stages.run import Run
from stages.stage import PerImageStage

if TYPE_CHECKING:
    from rcnn.arrays import Boxes
    from rcnn.features.regions import RegionFeatures
    from rcnn.training import TrainingImage

    Regions = tuple[Boxes, RegionFeatures, tuple[int, ...]]


class Extract(PerImageStage):
    name = "extract"
    version = 1

    def __init__(self, run: Run, propose: Propose) -> None:
        super().__init__(run, propose)
        self.propose, self.backbone = propose, CachedBackbone(run)
        self._training_digests: list[object] = []  # of the images up to the first one missing

    def shape(self) -> dict[str, Any]:
        """The settings, besides the backbone, that decide what is stored."""
        raise NotImplementedError

    def reading(self) -> dict[str, Any]:
        """The settings that act only when regions are read, and so belong to the readers."""
        return {}

    def open_regions(
        self, sample: Sample, with_objects: bool = False
    ) -> AbstractContextManager[Regions]:
        """Boxes, their features, and the image's height and width. Objects precede proposals."""
        raise NotImplementedError

    def get_ready_to_read(self) -> None:
        """Load, before any thread starts, whatever `open_regions` needs."""

    def settings(self) -> dict[str, Any]:
        features = self.run.settings.features
        named = {} if features.backbone_is_file else {"features.backbone": features.backbone}
        return named | self.shape()

    def files(self) -> dict[str, str]:
        features = self.run.settings.features
        is_file = features.backbone_is_file
        return {Path(features.backbone).name: self.backbone.identity} if is_file else {}

    def prepare(self) -> None:
        self.backbone.fetch()
        if self.tally()[0]:
            self.worker()  # refuses a backbone that cannot give what is asked
            network = self.backbone.network
            self.run.console.say(f"The backbone runs on {network.device} in {network.precision}.")

    def release(self) -> None:
        for holder, name in ((self, "_describer"), (self.backbone, "network")):
            vars(holder).pop(name, None)  # cached properties, which load again if asked
        gc.collect()

    def threads(self) -> int:
        """Two more than the network needs, which decode and write meanwhile."""
        return self.run.hardware.workers + 2

    def hardware(self) -> dict[str, str]:
        network = self.backbone.network
        return {"device": network.device.type, "precision": network.precision}

    def proposals_digests(self, sample: Sample) -> list[str | None]:
        """Of all that describes an image's proposals."""
        return [self.slots(sample)[0].digest]

    def training_digest(self) -> str | None:
        """Of all that training reads, or None while some of it has yet to be made."""
        data, digests = self.run.data, self._training_digests
        while len(digests) < len(data.train):
            sample = data.train[len(digests)]
            made = [*self.proposals_digests(sample), self.slots(sample)[-1].digest]
            if None in made:
                return None
            digests.append((made, data.label_digests[sample]))
        return self._whole_training_digest

    @cached_property
    def _whole_training_digest(self) -> str:
        return fingerprint(self._training_digests)

    @contextmanager
    def open_training(self, sample: Sample, classes: dict[str, int]) -> Iterator[TrainingImage]:
        import numpy as np

        from rcnn.training import TrainingImage

        labels = self.run.data.labels(sample).trainable()
        gt_classes = np.array([classes[name] for name in labels.names], int)
        with self.open_regions(sample, with_objects=True) as (boxes, features, _):
            yield TrainingImage(labels.boxes, gt_classes, boxes, features)
