"""A segmentation region's features: pooled from cached maps on reading, or warped and stored."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from rcnn.dataset.sample import Sample
from rcnn.errors import RcnnError
from stages.cache import Shelf, Slot
from stages.extract_maps import ExtractMaps
from stages.extract_warps import ExtractWarps
from stages.segmentation.propose import ProposeMasks
from stages.trials import Cost

if TYPE_CHECKING:
    from rcnn.features.masked import Described
    from rcnn.features.warped import WarpedRegions
    from rcnn.proposals.masks import Masks

MAX_WIDTH = 6144  # the regressors' memory grows with its square, and is then about 5 GB


class ExtractMaskedWarps(ExtractWarps):
    """Each region goes through the network twice: as it is, and with all but itself blanked."""

    propose: ProposeMasks

    def shape(self) -> dict[str, Any]:
        return super().shape() | {"segment.enabled": True}

    def files(self) -> dict[str, str]:
        return self.given_files()

    def find_slots(self, sample: Sample) -> list[Slot]:
        digests = self.run.data.image_digests[sample], self.propose.slot(sample).digest
        return [self._shelf.slot(self.backbone.slot.digest, *digests)]

    def describer(self) -> WarpedRegions:
        describer, layers = super().describer(), self.run.settings.features.layer
        if (width := sum(map(describer.width, layers.split("+")))) > MAX_WIDTH:
            raise RcnnError(
                f"features.layer={layers} has {width:,} values, and segmentation takes "
                f"{MAX_WIDTH:,} at most. Choose fc6 or fc7, or a smaller grid."
            )
        return describer

    def cost_of(self, samples: list[Sample]) -> Cost:
        return super().cost_of(samples).times(2)

    def worker(self) -> Callable[[Sample], None]:
        from stages.feature_files import write_features

        describe = self.announced()

        def work(sample: Sample) -> None:
            image = self.run.data.read(sample)
            arrays = describe.plain_and_masked(image, self.propose.masks(sample))
            with self.slots(sample)[0].writing() as path:
                write_features(path, arrays, image_hw=image.shape[:2], **self.hardware())

        return work

    @cached_property
    def _shelf(self) -> Shelf:
        return self.shelf("masked-features", ".h5", self.shape())


class MaskedRegions:
    """How the later stages read them, whichever way `extract` went."""

    def __init__(self, propose: ProposeMasks) -> None:
        self.run, self.propose, self.truth = (run := propose.run), propose, propose.truth
        kind = ExtractMaps if run.settings.features.method == "map" else ExtractMaskedWarps
        self.extract = kind(run, run.pretrained, propose)

    def digests(self, sample: Sample) -> list[str | None]:
        return [self.extract.slots(sample)[0].digest, self.propose.slot(sample).digest]

    def read(self, sample: Sample) -> tuple[Masks, Described, tuple[int, ...]]:
        """With the image's height and width."""
        from rcnn.features.masked import Described, pooled_regions
        from stages.feature_files import open_features, read_maps

        masks, layers = self.propose.masks(sample), self.run.settings.features.layer
        path = self.extract.slots(sample)[0].path
        if isinstance(self.extract, ExtractMaps):
            return masks, pooled_regions(maps := read_maps(path), masks, layers), maps.image_hw
        with open_features(path) as file:
            described = Described.from_tables(file, layers)
            return masks, described, tuple(file.attrs["image_hw"])
