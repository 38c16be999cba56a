"""Pretrained classifiers seen as feature extractors, with the same four layers whatever the family.

|       | AlexNet, VGG             | other CNNs               | ViTs                       |
| pool4 | the last map but one     | the last stage but one   | tokens two thirds through  |
| pool5 | the last pooling layer   | the last stage           | the last patch tokens      |
| fc6   | the first linear layer   | the mean of that map     | the mean of those tokens   |
| fc7   | what the classifier reads                                                        |
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import torch
from timm.models import VisionTransformer
from torch import Tensor, nn
from torch.nn import functional

from rcnn.errors import RcnnError
from rcnn.ops.adaptive_pooling import adaptive_average

Dropout = Callable[[Tensor], Tensor]


def no_dropout(values: Tensor) -> Tensor:
    return values


class Layers(NamedTuple):
    """A backbone's four outputs for a batch of N images."""

    pool4: Tensor  # (N, C, H, W), not yet pooled to its grid
    pool5: Tensor  # (N, C, H, W), not yet pooled to its grid
    fc6: Tensor  # (N, D)
    fc7: Tensor  # (N, D)


class Backbone(nn.Module):
    """A classifier without its last layer. It takes normalised (N, 3, H, W) images."""

    fixed_grid: int | None = None
    """The side of pool5's grid, if fully connected layers dictate it."""

    def forward(self, images: Tensor) -> Layers:
        raise NotImplementedError

    def maps(self, images: Tensor, names: Sequence[str]) -> list[Tensor]:
        """Return the (N, C, H, W) map to pool regions from for each name, "pool4" or "pool5"."""
        raise NotImplementedError

    def at_strides(self, images: Tensor, strides: Sequence[int]) -> list[Tensor]:
        """Return the last (N, C, H, W) map at each of those strides."""
        listed = ", ".join(map(str, strides))
        raise RcnnError(f"fine.backbone must be a timm CNN with maps at strides of {listed}.")

    def embed(self, images: Tensor, dropout: Dropout) -> Tensor:
        """Return the (N, D) fc7 features for training, with dropout applied."""
        return dropout(self(images).fc7)

    def stages(self) -> list[list[nn.Parameter]]:
        """Return the parameters behind the maps, grouped into stages from the input up.

        A stage is a CNN's layers at one resolution, or one block of a ViT.
        """
        raise NotImplementedError

    @torch.no_grad()
    def stride(self, name: str = "pool5") -> int:
        """Return the number of input pixels per cell of the named map."""
        probes = (next(self.parameters()).new_zeros(1, 3, 64, width) for width in (224, 448))
        narrow, wide = (self.maps(probe, [name])[0].shape[3] for probe in probes)
        return round(224 / (wide - narrow))

    def quantisable(self) -> list[nn.Module]:
        """Return the modules whose linear layers stay accurate in 8-bit integers."""
        return []

    def to_channels_last(self) -> None:
        self.to(memory_format=torch.channels_last)


class Chain(Backbone):
    """A backbone whose maps come from running the modules of `trunk` in sequence."""

    trunk: nn.Sequential

    def maps(self, images: Tensor, names: Sequence[str]) -> list[Tensor]:
        both = dict(zip(MAPS, _last_two_resolutions(self.trunk, images), strict=True))
        return [both[name] for name in names]

    @torch.no_grad()
    def stages(self) -> list[list[nn.Parameter]]:
        stages: list[list[nn.Parameter]] = [[]]
        latest = next(self.parameters()).new_zeros(1, 3, 128, 128)
        for step in self.trunk:
            earlier, latest = latest, step(latest)
            if latest.shape[2:] != earlier.shape[2:]:
                stages.append([])
            stages[-1] += step.parameters()
        return [stage for stage in stages if stage]

    def to_channels_last(self) -> None:
        self.trunk.to(memory_format=torch.channels_last)


class FullyConnected(Chain):
    """AlexNet or VGG, from timm or torchvision. RoI pooling replaces the last pooling layer."""

    fixed_grid: int

    def __init__(self, features: nn.Sequential, fc6: Any, fc7: Any) -> None:
        super().__init__()
        self.trunk, self.last_pooling = nn.Sequential(*features[:-1]), features[-1]
        self.fc6, self.fc7 = fc6, fc7
        channels = [m.out_channels for m in features if isinstance(m, nn.Conv2d)][-1]
        self.fixed_grid = round((fc6.weight[0].numel() / channels) ** 0.5)

    def forward(self, images: Tensor, dropout: Dropout = no_dropout) -> Layers:
        pool4, pool5 = _last_two_resolutions([*self.trunk, self.last_pooling], images)
        pooled = adaptive_average(pool5, self.fixed_grid)
        return Layers(pool4, pool5, *self.fully_connected(pooled.flatten(1), dropout))

    def embed(self, images: Tensor, dropout: Dropout) -> Tensor:
        return self(images, dropout).fc7

    def fully_connected(
        self, pooled: Tensor, dropout: Dropout = no_dropout
    ) -> tuple[Tensor, Tensor]:
        """Return fc6 and fc7, both after ReLU, for (N, C × grid²) flattened pool5 features."""
        fc6 = dropout(_as_linear(self.fc6, pooled).relu())
        return fc6, dropout(_as_linear(self.fc7, fc6).relu())


class FromTimm(Backbone):
    """Any timm network that has `forward_intermediates`, whether a CNN or a ViT."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        strides = [stage["reduction"] for stage in model.feature_info]
        last = len(strides) - 1
        flat = len(set(strides)) == 1  # A ViT keeps one resolution throughout.
        self.taps = [2 * last // 3 if flat else last - 1, last]

    def forward(self, images: Tensor) -> Layers:
        final, (pool4, pool5) = self.model.forward_intermediates(images, self.taps, norm=True)
        fc7 = self.model.forward_head(final, pre_logits=True)
        return Layers(pool4, pool5, pool5.mean((2, 3)), fc7)

    def maps(self, images: Tensor, names: Sequence[str]) -> list[Tensor]:
        taps = [self.taps[MAPS.index(name)] for name in names]
        return self.model.forward_intermediates(
            images, taps, norm=True, stop_early=True, intermediates_only=True
        )

    def at_strides(self, images: Tensor, strides: Sequence[int]) -> list[Tensor]:
        taps = {stage["reduction"]: tap for tap, stage in enumerate(self.model.feature_info)}
        if not taps.keys() >= set(strides):
            return super().at_strides(images, strides)
        return self.model.forward_intermediates(
            images, [taps[each] for each in strides], stop_early=True, intermediates_only=True
        )

    def quantisable(self) -> list[nn.Module]:
        # Rounding in DINOv2's first block costs as much accuracy as in all the others together.
        return list(self.model.blocks)[1:] if type(self.model) is VisionTransformer else []

    def stages(self) -> list[list[nn.Parameter]]:
        ends = [stage["module"] + "." for stage in self.model.feature_info]
        stages: list[list[nn.Parameter]] = [[]]
        entered = False
        for name, module in self.model.named_modules():
            inside = f"{name}.".startswith(ends[len(stages) - 1])
            if entered and not inside and len(stages) < len(ends):
                stages.append([])
                inside = f"{name}.".startswith(ends[len(stages) - 1])
            entered = inside
            stages[-1] += module.parameters(recurse=False)
        return stages


class FromTorchvision(Chain):
    """A torchvision CNN made of stages, an average pool and a classifier, such as a ResNet."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        stages = [m for name, m in model.named_children() if name not in HEAD_NAMES]
        self.trunk = nn.Sequential(*(step for stage in stages for step in _steps(stage)))
        self.head = nn.Sequential(*_steps(list(model.children())[-1])[:-1])

    def forward(self, images: Tensor) -> Layers:
        pool4, pool5 = _last_two_resolutions(self.trunk, images)
        fc6 = pool5.mean((2, 3))
        return Layers(pool4, pool5, fc6, self.head(fc6))


MAPS = ("pool4", "pool5")
HEAD_NAMES = ("avgpool", "fc", "classifier")


def adapt(model: Any) -> Backbone:
    """Wrap a timm or torchvision classifier in the `Backbone` that suits its architecture."""
    from_timm = type(model).__module__.startswith("timm")
    if type(model).__name__ not in ("AlexNet", "VGG"):
        return FromTimm(model) if from_timm else FromTorchvision(model)
    if from_timm:
        return FullyConnected(model.features, model.pre_logits.fc1, model.pre_logits.fc2)
    fc6, fc7, _ = (layer for layer in model.classifier if isinstance(layer, nn.Linear))
    return FullyConnected(model.features, fc6, fc7)


def with_fully_connected(backbone: Backbone) -> FullyConnected:
    """Return the backbone if it is AlexNet or VGG, and raise an error for the user otherwise."""
    if not isinstance(backbone, FullyConnected):
        raise RcnnError(
            "Only AlexNet and VGG have fully connected layers to run on pooled regions. "
            "Set features.layer and features.box_layer to pool5 or pool4."
        )
    return backbone


def _as_linear(layer: Any, inputs: Tensor) -> Tensor:
    """Run a layer as a matrix product. timm stores VGG's fc layers as slower convolutions."""
    return functional.linear(inputs, layer.weight.flatten(1), layer.bias)


def _steps(module: nn.Module) -> list[nn.Module]:
    return list(module) if isinstance(module, nn.Sequential) else [module]


def _last_two_resolutions(steps: Iterable[nn.Module], images: Tensor) -> tuple[Tensor, Tensor]:
    """Run the steps, and return the last output at each of the last two resolutions."""
    earlier = latest = images
    for step in steps:
        following = step(latest)
        if following.shape[2:] != latest.shape[2:]:
            earlier = latest
        latest = following
    return earlier, latest
