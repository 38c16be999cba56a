"""Loading the backbone, and the extractors that run it."""

from collections.abc import Callable
from pathlib import Path

from rcnn.data.sample import Sample
from rcnn.modeling import weights
from rcnn.modeling.features.maps import FullyConnectedLayers, MapExtractor
from rcnn.modeling.features.pooled import ImageMaps
from rcnn.modeling.features.warped import WarpExtractor
from rcnn.modeling.frozen_backbone import FrozenBackbone
from stages.engine.context import Context, loaded_once
from stages.extract.backbone import PretrainedBackbone, Weights
from stages.extract.steps import FcOnRegions, Warping, WholeImages


def fetch(step: PretrainedBackbone, context: Context) -> list[bytes]:
    """Download the weights or read the user's file, and convert them to our one form."""
    if step.file:
        architecture = getattr(step.settings, step.section).architecture
        return [
            weights.to_bytes(weights.from_file(Path(step.name_or_path), architecture, step.section))
        ]
    context.console.say(f"Fetching the weights of {step.name_or_path}.")
    return [weights.to_bytes(weights.download(step.name_or_path, step.section))]


def load_weights(backbone: Weights, context: Context) -> weights.Pretrained:
    """Load a copy that may be trained. Until it exists, its starting weights stand in."""
    return weights.from_file(Path(backbone.at_hand(context).slot(context).path))


def frozen(backbone: Weights, context: Context, *size: int) -> FrozenBackbone:
    """Return the backbone on its device. Until it is trained, its starting weights stand in."""
    return _frozen(backbone.at_hand(context), context, *size)


@loaded_once
def _frozen(backbone: Weights, context: Context, *size: int) -> FrozenBackbone:
    return FrozenBackbone(load_weights(backbone, context), context.hardware, *size)


def warp_extractor(warps: Warping, context: Context) -> WarpExtractor:
    features = warps.settings.features
    network = frozen(warps.backbone, context, features.size)
    return WarpExtractor(network, features, warps.stored_layers.split("+"))


def map_extractor(maps: WholeImages, context: Context) -> MapExtractor:
    network, settings = frozen(maps.backbone, context), maps.settings
    extractor = MapExtractor(network, settings.maps, maps.stored_layers.split("+"))
    if "maps.int8" in settings and settings.maps.int8:
        network.quantise()
    return extractor


def map_on_demand(maps: WholeImages, context: Context) -> Callable[[Sample], ImageMaps]:
    """Return a function that runs the backbone whenever an image's maps are wanted."""
    extract = map_extractor(maps, context)
    return lambda sample: extract(context.data.read(sample))


def fully_connected(layers: FcOnRegions, context: Context) -> FullyConnectedLayers:
    return FullyConnectedLayers(frozen(layers.backbone, context))


def announce(network: FrozenBackbone, context: Context) -> None:
    """Tell the user on which device and in which precision the backbone runs."""
    context.console.say(f"The backbone runs on {network.device} in {network.arithmetic}.")


def made_on(network: FrozenBackbone) -> dict[str, str]:
    """Return the attributes by which a feature file tells its hardware."""
    return {"device": network.device.type, "precision": network.arithmetic}
