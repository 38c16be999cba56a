"""Pretrained classifiers seen as feature extractors, with the same four layers whatever the family.

|       | AlexNet, VGG             | other CNNs               | ViTs                       |
| pool4 | the last map but one     | the last stage but one   | tokens two thirds through  |
| pool5 | the last pooling layer   | the last stage           | the last patch tokens      |
| fc6   | the first linear layer   | the mean of that map     | the mean of those tokens   |
| fc7   | what the classifier reads                                                        |
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

from torch import Tensor, nn
from torch.nn import functional


class Layers(NamedTuple):
    pool4: Tensor  # (N, C, H, W), not yet pooled to its grid
    pool5: Tensor  # likewise
    fc6: Tensor  # (N, D)
    fc7: Tensor


class Backbone(nn.Module):
    fixed_grid: int | None = None
    """The side of pool5, where fully connected layers dictate it."""

    def forward(self, images: Tensor) -> Layers:
        raise NotImplementedError

    def maps(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The maps that regions are pooled from, to make their pool4 and pool5."""
        return self(images)[:2]


class FullyConnected(Backbone):
    """AlexNet and VGG, from either library."""

    def __init__(self, trunk: nn.Sequential, fc6: Any, fc7: Any) -> None:
        super().__init__()
        self.trunk, self.fc6, self.fc7 = trunk, _as_linear(fc6), _as_linear(fc7)
        channels = [m.out_channels for m in trunk if isinstance(m, nn.Conv2d)][-1]
        self.fixed_grid = round((self.fc6.in_features / channels) ** 0.5)

    def forward(self, images: Tensor) -> Layers:
        pool4, pool5 = _last_two_resolutions(self.trunk, images)
        pooled = functional.adaptive_avg_pool2d(pool5, self.fixed_grid)
        return Layers(pool4, pool5, *self.fully_connected(pooled.flatten(1)))

    def maps(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Region pooling takes the place of the last pooling layer."""
        return _last_two_resolutions(self.trunk[:-1], images)

    def fully_connected(self, pooled: Tensor) -> tuple[Tensor, Tensor]:
        fc6 = self.fc6(pooled).relu()
        return fc6, self.fc7(fc6).relu()


class FromTimm(Backbone):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        strides = [stage["reduction"] for stage in model.feature_info]
        last = len(strides) - 1
        flat = len(set(strides)) == 1  # a ViT keeps one resolution throughout
        self.taps = [2 * last // 3 if flat else last - 1, last]

    def forward(self, images: Tensor) -> Layers:
        final, (pool4, pool5) = self.model.forward_intermediates(images, self.taps, norm=True)
        fc7 = self.model.forward_head(final, pre_logits=True)
        return Layers(pool4, pool5, pool5.mean((2, 3)), fc7)


class FromTorchvision(Backbone):
    """Its CNNs that are a chain of stages, an average and a classifier: ResNet and the like."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        stages = [m for name, m in model.named_children() if name not in HEAD_NAMES]
        self.trunk = nn.Sequential(*(step for stage in stages for step in _steps(stage)))
        self.head = nn.Sequential(*_steps(list(model.children())[-1])[:-1])

    def forward(self, images: Tensor) -> Layers:
        pool4, pool5 = _last_two_resolutions(self.trunk, images)
        fc6 = pool5.mean((2, 3))
        return Layers(pool4, pool5, fc6, self.head(fc6))


HEAD_NAMES = ("avgpool", "fc", "classifier")


def adapt(model: Any) -> Backbone:
    """Wrap a timm or torchvision classifier."""
    from_timm = type(model).__module__.startswith("timm")
    if type(model).__name__ not in ("AlexNet", "VGG"):
        return FromTimm(model) if from_timm else FromTorchvision(model)
    if from_timm:
        return FullyConnected(model.features, model.pre_logits.fc1, model.pre_logits.fc2)
    fc6, fc7, _ = (layer for layer in model.classifier if isinstance(layer, nn.Linear))
    return FullyConnected(model.features, fc6, fc7)


def _as_linear(layer: Any) -> nn.Linear:
    """timm stores VGG's fully connected layers as convolutions, which run slower."""
    weight = layer.weight.flatten(1)
    linear = nn.Linear(weight.shape[1], len(weight), device="meta")
    linear.weight, linear.bias = nn.Parameter(weight), layer.bias
    return linear


def _steps(module: nn.Module) -> list[nn.Module]:
    return list(module) if isinstance(module, nn.Sequential) else [module]


def _last_two_resolutions(steps: Iterable[nn.Module], images: Tensor) -> tuple[Tensor, Tensor]:
    earlier = latest = images
    for step in steps:
        following = step(latest)
        if following.shape[2:] != latest.shape[2:]:
            earlier = latest
        latest = following
    return earlier, latest
