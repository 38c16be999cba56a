"""Loading the backbone, and the extractors that run it."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from rcnn.data.sample import Sample
from rcnn.modeling import weights
from rcnn.modeling.features.maps import FullyConnectedLayers, MapExtractor
from rcnn.modeling.features.pooled import ImageMaps
from rcnn.modeling.features.warped import WarpExtractor
from rcnn.runtime.runner import Runner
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
    """Load a copy that may be trained."""
    return weights.from_file(file_of(backbone, context))


def file_of(backbone: Weights, context: Context) -> Path:
    """Return the weights' file. Until they are trained, those that they start from stand in."""
    return Path(backbone.at_hand(context).slot(context).path)


def loaded_at_hand[Part: (Warping, WholeImages, FcOnRegions), Network](
    load: Callable[[Part, Path, Context], Network],
) -> Callable[[Part, Context], Network]:
    """Load a record's network once for each set of weights that it comes to have."""
    once = loaded_once(lambda part, context: load(part, file_of(part.backbone, context), context))
    return lambda part, context: once(
        replace(part, backbone=part.backbone.at_hand(context)), context
    )


@loaded_at_hand
def warp_extractor(warps: Warping, file: Path, context: Context) -> WarpExtractor:
    layers = warps.stored_layers.split("+")
    return WarpExtractor(file, warps.settings.features, layers, context.hardware)


@loaded_at_hand
def map_extractor(maps: WholeImages, file: Path, context: Context) -> MapExtractor:
    return MapExtractor(file, maps.settings.maps, maps.stored_layers.split("+"), context.hardware)


def map_on_demand(maps: WholeImages, context: Context) -> Callable[[Sample], ImageMaps]:
    """Return a function that runs the backbone whenever an image's maps are wanted."""
    extract = map_extractor(maps, context)
    return lambda sample: extract(context.data.read(sample))


@loaded_at_hand
def fully_connected(layers: FcOnRegions, file: Path, context: Context) -> FullyConnectedLayers:
    return FullyConnectedLayers(file, context.hardware)


def announce(network: Runner, context: Context) -> None:
    """Tell the user on which device and in which precision the backbone runs."""
    context.console.say(f"The backbone runs on {network.device} in {network.arithmetic}.")


def made_on(network: Runner) -> dict[str, str]:
    """Return the attributes by which a feature file tells its hardware."""
    return {"device": network.device.partition(":")[0], "precision": network.arithmetic}
