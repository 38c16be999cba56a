"""How the linear heads read an image's regions, whichever way `extract` stored them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, Protocol

from rcnn.dataset.sample import Sample
from stages.backbone import Weights
from stages.extract_maps import ExtractMaps
from stages.extract_warps import ExtractWarps
from stages.propose import Propose
from stages.stage import JointDigest, Stage

if TYPE_CHECKING:
    from rcnn.arrays import Boxes
    from rcnn.features.regions import RegionFeatures

    Opened = tuple[Boxes, RegionFeatures, tuple[int, ...]]


class Reader(Protocol):
    def __call__(
        self, sample: Sample, gt_boxes: Boxes | None = None
    ) -> AbstractContextManager[Opened]:
        """Boxes, their features, and the image's height and width. Objects precede proposals."""


class Regions:
    def __init__(self, propose: Propose, backbone: Weights, *needs: Stage) -> None:
        self.run, self.propose, self.backbone, self.needs = propose.run, propose, backbone, needs
        data = self.run.data
        self.training_digest = JointDigest(
            data.train, lambda s: [*self.digests(s, with_objects=True), data.label_digests[s]]
        )

    def reading(self) -> dict[str, Any]:
        """The settings that act only when regions are read, and so belong to the readers."""
        return {}

    def digests(self, sample: Sample, with_objects: bool = False) -> list[str | None]:
        raise NotImplementedError

    def reader(self) -> Reader:
        """Loads what all images share, so call it before any thread starts."""
        raise NotImplementedError


class StoredRegions(Regions):
    def __init__(self, extract: ExtractWarps) -> None:
        super().__init__(extract.propose, extract.backbone, extract)
        self.extract = extract

    def digests(self, sample: Sample, with_objects: bool = False) -> list[str | None]:
        return [slot.digest for slot in self.extract.slots(sample)[: 1 + with_objects]]

    def reader(self) -> Reader:
        import numpy as np

        from rcnn.features.regions import Table
        from stages.feature_files import open_features

        @contextmanager
        def read(sample: Sample, gt_boxes: Boxes | None = None) -> Iterator[Opened]:
            slots = self.extract.slots(sample)[: 1 + (gt_boxes is not None)][::-1]
            with ExitStack() as stack:
                files = [stack.enter_context(open_features(slot.path)) for slot in slots]
                boxes = np.concatenate([file["boxes"][()] for file in files])
                yield boxes, Table(*files), tuple(files[0].attrs["image_hw"])

        return read


class RegionsOfMaps(Regions):
    """`backbone` has the fully connected layers, which may be fine-tuned apart from the maps."""

    def __init__(
        self, extract: ExtractMaps, propose: Propose, backbone: Weights, *needs: Stage
    ) -> None:
        super().__init__(propose, backbone, extract, *needs)
        self.extract = extract

    def reading(self) -> dict[str, Any]:
        return self.extract.section("pooling") | {"propose.top": self.propose.top}

    def digests(self, sample: Sample, with_objects: bool = False) -> list[str | None]:
        return [self.extract.digest(sample), self.propose.slot(sample).digest]

    def reader(self) -> Reader:
        import numpy as np

        from rcnn.features.pooled import PooledRegions

        settings, read_maps, layers = self.run.settings, self.extract.reader(), None
        if settings.features.reads_fc:
            from rcnn.features.maps import MappedImages

            layers = MappedImages(self.backbone.network(), settings)

        @contextmanager
        def read(sample: Sample, gt_boxes: Boxes | None = None) -> Iterator[Opened]:
            maps, boxes = read_maps(sample), self.propose.read_top(sample)
            if gt_boxes is not None:
                boxes = np.concatenate([gt_boxes, boxes])
            yield boxes, PooledRegions(maps, boxes, settings.pooling, layers), maps.image_hw

        return read
