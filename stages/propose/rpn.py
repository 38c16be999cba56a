"""Proposals from a region proposal network: this run's own, or that of a finished model."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

from rcnn.arrays import Boxes
from rcnn.data.sample import Sample
from rcnn.inference.fast_rcnn import open_head
from rcnn.inference.model import load_model
from rcnn.inference.model_folder import BACKBONE, FINE_BACKBONE, HEADS, find_rpn_model
from rcnn.inference.predictor import extractor_of
from stages.engine.context import Context, loaded_once
from stages.engine.inputs import given_files
from stages.extract.backbone import Weights
from stages.extract.steps import FeatureMaps, Maps, StreamMaps, WholeImages
from stages.propose.steps import BorrowedRpn, OwnRpn


def own_finder(method: OwnRpn, context: Context) -> Callable[[Sample], Boxes]:
    """Load the trained layers, and return the function that proposes from an image's maps."""
    settings, maps_of = method.settings, cast(Maps, method.maps).reader(context)
    network = open_head(Path(context.slot(method.layers).path), settings, context.hardware)
    return lambda sample: network.propose(maps_of(sample))


@loaded_once
def borrowed_finder(method: BorrowedRpn, context: Context) -> Callable[[Sample], Boxes]:
    """Load the other run's model, and return the function that proposes for an image."""
    folder = find_rpn_model(method.path)
    model = load_model(folder)
    extract: Any = extractor_of(model, context.hardware)
    # The run that trained the model may have left its maps in the cache, which spares the backbone.
    weights, fine = (_stored_weights(folder / name) for name in (BACKBONE, FINE_BACKBONE))
    their_maps: FeatureMaps | StreamMaps = FeatureMaps(WholeImages.of(model.settings, weights))
    if model.settings.is_two_stream:
        their_maps = StreamMaps.of(model.settings, weights, fine)
    read = their_maps.reader(context)
    rpn = open_head(folder / HEADS, model.settings, context.hardware)

    def find(sample: Sample) -> Boxes:
        is_cached = context.slot(their_maps, sample).digest
        return rpn.propose(read(sample) if is_cached else extract(context.data.read(sample)))

    return find


def _stored_weights(path: Path) -> Weights:
    """Stand in for the step that fetched a model's weights. A key holds only their content."""
    return cast(Weights, given_files("", lambda: {path.name: path}))
