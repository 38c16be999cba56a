"""A stand-in for AlexNet and VGG16, whose weights take a small run longer to copy than to use."""

from timm.models import register_model
from torch import nn


class AlexNet(nn.Module):
    """The product knows the family by this name, and reads these two attributes."""

    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(
            *(nn.Conv2d(3, 8, 11, 4, 2), nn.ReLU(), nn.MaxPool2d(3, 2)),
            *(nn.Conv2d(8, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(3, 2)),
            *(nn.Conv2d(16, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(3, 2)),
        )
        self.classifier = nn.Sequential(nn.Linear(576, 64), nn.Linear(64, 64), nn.Linear(64, 1))


@register_model
def narrow_alexnet(**_):
    return AlexNet()


SETTINGS = {"features.architecture": narrow_alexnet.__name__, "pooling.grids": 6}
