"""The steps of `extract`, and the records by which later steps read the features of regions."""

from typing import Self

from rcnn.settings import Settings
from stages.engine.inputs import ALL_IMAGES, LABELS, PIXELS, TRAIN, Split
from stages.engine.records import Record, Step, deferred
from stages.extract.backbone import Weights
from stages.propose.steps import TopProposals

WARP = "features.size", "features.padding", "features.warp", "features.max_pixels"
FINE = "fine.pixels", "fine.growth"


class Warping(Record):
    """R-CNN's way to run the backbone: once for each warped region."""

    settings: Settings
    backbone: Weights
    stored_layers: str  # Which head reads which of them makes no difference here.
    reads = "features.method", *WARP, "features.pool4_grid", "features.pool5_grid"
    sources, runs_network = (PIXELS,), True
    check = extractor = deferred("stages.extract.networks.warp_extractor")

    @classmethod
    def of(cls, settings: Settings, backbone: Weights) -> Self:
        return cls(settings, backbone, "+".join(settings.features.stored_layers))


class ProposalFeatures(Step):
    """The features of an image's warped proposals, which do not depend on its labels."""

    warps: Warping
    proposals: TopProposals
    split: Split = ALL_IMAGES
    files, per_image, spare_threads = ("features.h5",), True, 2
    worker = deferred("stages.extract.warps.proposals_worker")
    estimate = deferred("stages.extract.warps.estimate")


class ObjectFeatures(Step):
    """The features of a training image's warped objects."""

    warps: Warping
    files, per_image, spare_threads = ("object-features.h5",), True, 2
    sources, split = (LABELS,), TRAIN
    worker = deferred("stages.extract.warps.objects_worker")


class WholeImages(Record):
    """The way of SPPnet and after: once for each image. Its `reader` makes maps without a cache."""

    settings: Settings
    backbone: Weights
    stored_layers: str
    reads = "features.method", "maps.*"
    sources, runs_network = (PIXELS,), True
    check = extractor = deferred("stages.extract.networks.map_extractor")
    reader = deferred("stages.extract.networks.map_on_demand")

    @classmethod
    def of(cls, settings: Settings, backbone: Weights) -> Self:
        return cls(settings, backbone, "+".join(settings.features.stored_maps))


class FeatureMaps(Step):
    """An image's maps. Regions are pooled on reading, so no proposal or label is in their key."""

    images: WholeImages
    files, per_image, spare_threads = ("maps.h5",), True, 2
    worker = deferred("stages.extract.maps.worker")
    estimate = deferred("stages.extract.maps.estimate")
    reader = deferred("stages.extract.reading.maps_reader")


class StreamMaps(Step):
    """An image's semantic map, and its fine maps at each scale."""

    settings: Settings
    semantic: Weights
    fine: Weights
    reads = "features.method", "features.layer", "maps.pixels", "maps.int8", "fine.trains", *FINE
    files, per_image, spare_threads = ("stream-maps.h5",), True, 2
    sources, runs_network = (PIXELS,), True
    check = deferred("stages.extract.two_stream.extractor")
    worker = deferred("stages.extract.two_stream.worker")
    estimate = deferred("stages.extract.two_stream.estimate")
    reader = deferred("stages.extract.two_stream.reader")

    @classmethod
    def of(cls, settings: Settings, semantic: Weights, fine: Weights) -> Self:
        """Leave the semantic stream out of the key where there is none."""
        if settings.fine.trains:
            return cls(settings.without("features.layer", "maps.int8"), fine, fine)
        return cls(settings, semantic, fine)


class MirroredViews(Step):
    """The fine maps of a training image's mirror image."""

    settings: Settings
    fine: Weights
    reads = FINE
    files, per_image, spare_threads = ("mirrored-views.h5",), True, 2
    sources, runs_network, split = (PIXELS,), True, TRAIN
    worker = deferred("stages.extract.two_stream.mirrored_worker")


class TrainingMaps(Record):
    """All the views of an image that training may cut a window from."""

    plain: StreamMaps
    mirrored: MirroredViews | None
    reader = deferred("stages.extract.two_stream.training_reader")


Maps = FeatureMaps | WholeImages | StreamMaps
"""Each has a `reader(context)`, which returns a function from an image to its maps."""


class FcOnRegions(Record):
    """SPPnet's fully connected layers, which may be fine-tuned apart from the maps."""

    backbone: Weights
    runs_network = True
    check = load = deferred("stages.extract.networks.fully_connected")


class RegionsOfWarps(Record):
    """R-CNN's regions. Training reads the `objects` too."""

    features: ProposalFeatures
    objects: ObjectFeatures | None = None
    reader = deferred("stages.extract.reading.warps_reader")


class RegionsOfMaps(Record):
    """SPPnet's regions, which are pooled from the maps whenever they are read."""

    settings: Settings
    maps: FeatureMaps
    proposals: TopProposals
    fully_connected: FcOnRegions | None
    reads = ("pooling.*",)
    reader = deferred("stages.extract.reading.pooling_reader")


Regions = RegionsOfWarps | RegionsOfMaps
"""Either has a `reader(context)`, which returns a `RegionReader`."""
