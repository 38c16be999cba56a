"""Building a `FastRCNN`, either new to fit a backbone or from a trained model's tensors."""

import torch
from torch import nn

from rcnn.arrays import Array
from rcnn.errors import RcnnError
from rcnn.modeling.backbones import Backbone, with_fully_connected
from rcnn.modeling.fast_rcnn import FastRCNN
from rcnn.modeling.layers import seeded
from rcnn.settings import Settings
from rcnn.settings.fields import maps_behind


@torch.no_grad()
def measure(backbone: Backbone, settings: Settings) -> tuple[int, int]:
    """Return the channels of the backbone's joined maps, and the width of the head's fc layers."""
    probe = next(backbone.parameters()).new_zeros(1, 3, 64, 64)
    maps = backbone.maps(probe, maps_behind(settings.features.layer))
    channels = sum(each.shape[1] for each in maps)
    if settings.features.layer != "fc7":
        return channels, settings.head.width
    layers, pooling = with_fully_connected(backbone), settings.pooling
    has_ring = pooling.method == "align" and pooling.context
    if settings.head.neck or has_ring or pooling.grids != (layers.fixed_grid,):
        raise RcnnError(
            "The pretrained layers of features.layer=fc7 need head.neck=0, "
            f"pooling.grids={layers.fixed_grid} and pooling.context=0."
        )
    return channels, len(layers.fc7.weight)


@torch.no_grad()
def for_backbone(
    backbone: Backbone, classes: int, settings: Settings, has_rpn: bool = False
) -> FastRCNN:
    """Build an untrained network to run on the backbone's maps.

    With `features.layer=fc7`, the box head starts from the backbone's pretrained fc6 and fc7.
    """
    channels, width = measure(backbone, settings)
    with seeded(settings.train.seed):
        network = FastRCNN(channels, classes, width, settings, has_rpn)
    if settings.features.layer == "fc7":
        layers = with_fully_connected(backbone)
        fc6, fc7 = layers.fc6.weight.flatten(1), layers.fc7.weight.flatten(1)
        if settings.pooling.method == "align":  # RoIAlign's output has the channels last.
            fc6 = fc6.unflatten(1, (channels, -1)).transpose(1, 2).flatten(1)
        network.head.hidden.load_state_dict(
            {"0.weight": fc6, "0.bias": layers.fc6.bias, "1.weight": fc7, "1.bias": layers.fc7.bias}
        )
    return network


def from_tensors(tensors: dict[str, Array], settings: Settings) -> FastRCNN:
    """Rebuild a trained network."""
    channels, classes, width = tensors["sizes"].tolist()
    with torch.device("meta"):
        network = FastRCNN(channels, classes, width, settings, "rpn.hidden.bias" in tensors)
    return load_trained(network, network.head.hidden, tensors)


def load_trained[Network: nn.Module](
    network: Network, hidden: nn.ModuleList, tensors: dict[str, Array]
) -> Network:
    """Fill a network that has no weights yet. Truncated SVD may have split its `hidden` layers."""
    for number in range(len(hidden)):
        if (first := tensors.get(f"head.hidden.{number}.0.weight")) is not None:
            (rank, inputs), width = first.shape, len(tensors[f"head.hidden.{number}.1.bias"])
            with torch.device("meta"):
                factors = nn.Linear(inputs, rank, bias=False), nn.Linear(rank, width)
            hidden[number] = nn.Sequential(*factors)
    own = {name: torch.from_numpy(tensors[name]) for name in network.state_dict()}
    network.load_state_dict(own, assign=True)
    return network.to(memory_format=torch.channels_last)
