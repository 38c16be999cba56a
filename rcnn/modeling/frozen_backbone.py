"""A frozen backbone as the networks that run it on warps, on whole images and on pooled regions."""

import copy
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path

import torch
from torch import Tensor, nn

from rcnn.errors import RcnnError
from rcnn.modeling import weights
from rcnn.modeling.backbones import Backbone, adapt, with_fully_connected
from rcnn.ops.adaptive_pooling import adaptive_average
from rcnn.runtime.frozen import Frozen
from rcnn.runtime.int8 import quantise, quicken
from rcnn.runtime.tracing import Tensors


def fold_batch_norm(backbone: Backbone, probe: Tensor) -> Backbone:
    """Return a copy of the backbone with each batch norm merged into the convolution before it.

    Layers are paired in their order of declaration, which need not be the order in which they run.
    So the copy is checked on the `probe` images, and the original is returned if their outputs
    differ.
    """
    if not any(isinstance(module, nn.BatchNorm2d) for module in backbone.modules()):
        return backbone
    folded = copy.deepcopy(backbone)
    for parent in list(folded.modules()):
        for (conv_name, conv), (norm_name, norm) in pairwise(list(parent.named_children())):
            is_pair = isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d)
            if is_pair and conv.out_channels == norm.num_features:
                setattr(parent, conv_name, nn.utils.fuse_conv_bn_eval(conv, norm))  # type: ignore
                # timm's batch norms carry their activation.
                setattr(parent, norm_name, getattr(norm, "act", nn.Identity()))
    pairs = zip(folded(probe), backbone(probe), strict=True)
    return folded if all(a.dist(b) <= 1e-3 * b.norm() for a, b in pairs) else backbone


class FrozenBackbone(Frozen):
    """The base of the networks below. Its facts give the channels and the normalisation."""

    def __init__(self, file: Path, size: int = 160) -> None:
        """Try the network on a square image of side `size`. For warps, pass the crops' size."""
        super().__init__()
        pretrained = weights.from_file(file)
        self.stored, self.title = (pretrained.model,), pretrained.architecture
        self._probe = torch.randn(1, 3, size, size, generator=torch.Generator().manual_seed(0))
        try:
            self.backbone = adapt(pretrained.model).eval().requires_grad_(False)
            channels = {k: v.shape[1] for k, v in self.backbone(self._probe)._asdict().items()}
        except (RuntimeError, AssertionError, AttributeError, TypeError, IndexError) as error:
            raise RcnnError(
                f"Cannot take features from {pretrained.architecture} at {size} pixels: {error}\n"
                "Try its native features.size, or a timm network that has forward_intermediates."
            ) from error
        self.facts = {"channels": channels, "mean": pretrained.mean, "std": pretrained.std}

    def prepare_for_torch(self, dtype: torch.dtype) -> None:
        self.backbone, self.dtype = fold_batch_norm(self.backbone, self._probe).to(dtype), dtype
        self.backbone.to_channels_last()

    def prepare_for_tracing(self, int8: bool) -> None:
        for part in self.backbone.quantisable() if int8 else ():
            quantise(part)
            self.facts["int8"] = True
        if "int8" in self.facts:
            quicken(self.backbone)

    def noise(self, height: int, width: int) -> Tensor:
        """Return an (H, W, 3) image of random bytes."""
        random = torch.Generator().manual_seed(0)
        return torch.randint(256, (height, width, 3), generator=random, dtype=torch.uint8)

    def planes(self, images: Tensor) -> Tensor:
        """Turn (N, H, W, 3) floats into the backbone's input."""
        return images.permute(0, 3, 1, 2).to(self.dtype)


class WarpNetwork(FrozenBackbone):
    """Gives an (N, D) fp16 matrix for each of its layers, for (N, size, size, 3) crops."""

    def __init__(
        self, file: Path, size: int, layers: Sequence[str], grids: Mapping[str, int]
    ) -> None:
        """Pool each map to its side in `grids`, unless fully connected layers dictate another."""
        super().__init__(file, size)
        self._size, self._layers = size, layers
        self.facts["grids"] = {**grids, "pool5": self.backbone.fixed_grid or grids["pool5"]}

    def example(self) -> Tensors:
        return (torch.zeros(5, self._size, self._size, 3),)

    def trial(self) -> Tensors:
        return (self._probe.permute(0, 2, 3, 1),)

    def forward(self, crops: Tensor) -> Tensors:
        layers = self.backbone(self.planes(crops.view(-1, self._size, self._size, 3)))
        grids, found = self.facts["grids"], []
        for name in self._layers:
            values = getattr(layers, name).float()
            values = adaptive_average(values, grids[name]) if name in grids else values
            found.append(values.flatten(1).half())
        return tuple(found)


class MapNetwork(FrozenBackbone):
    """Gives an (H, W, C) fp16 map for each of its layers, for one normalised image."""

    def __init__(self, file: Path, layers: Sequence[str]) -> None:
        super().__init__(file)
        self._layers, self.facts["stride"] = layers, self.backbone.stride()

    def example(self) -> Tensors:
        return (torch.zeros(9 * self.facts["stride"], 11 * self.facts["stride"], 3),)

    def trial(self) -> Tensors:
        return (self.noise(16 * self.facts["stride"], 6 * self.facts["stride"]) / 64 - 2,)

    def forward(self, image: Tensor) -> Tensors:
        maps = self.backbone.maps(self.planes(image[None]), self._layers)
        return tuple(each[0].permute(1, 2, 0).half() for each in maps)


class FcNetwork(FrozenBackbone):
    """Gives AlexNet's or VGG's fc6 and fc7 in fp16, for (N, grid², C) max-pooled features."""

    def __init__(self, file: Path) -> None:
        super().__init__(file)
        self.facts["grid"] = with_fully_connected(self.backbone).fixed_grid

    def example(self) -> Tensors:
        return (torch.zeros(5, self.facts["grid"] ** 2, self.facts["channels"]["pool5"]),)

    def forward(self, pooled: Tensor) -> Tensors:
        flat = pooled.to(self.dtype).transpose(1, 2).flatten(1)
        return tuple(
            each.half() for each in with_fully_connected(self.backbone).fully_connected(flat)
        )
