"""Running a frozen backbone as fast as the hardware allows."""

import copy
from itertools import pairwise

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from rcnn.arrays import Array, Pixels
from rcnn.errors import RcnnError
from rcnn.modeling.backbones import Backbone, Layers, adapt
from rcnn.modeling.weights import Pretrained
from rcnn.runtime.hardware import Hardware
from rcnn.runtime.on_device import OnDevice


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


def refuse_overflow(features: Tensor, precision: str) -> None:
    """Raise if any feature is not finite. A traced graph cannot, and goes without the check."""
    if not torch.compiler.is_compiling() and not features.sum(dtype=torch.float32).isfinite():
        raise RcnnError(
            f"The backbone's features overflow in {precision}. "
            "Try --precision fp32; if that fails too, its weights are at fault."
        )


class Normaliser:
    """The input normalisation that a set of pretrained weights expects."""

    def __init__(self, pretrained: Pretrained) -> None:
        # Stored models depend on these very bits, since int8 layers magnify any other rounding.
        levels = np.arange(256).reshape(256, 1, 1) / 255
        self._levels = ((levels - pretrained.mean) / np.array(pretrained.std)).astype(np.float32)
        black, white = self._levels[[0, 255], 0]
        self.gains, self.shifts = (white - black) / 255, black

    def __call__(self, image: Pixels) -> Array:
        """Return the image as (H, W, 3) float32, in which the weights' mean colour is zero."""
        return cv2.LUT(image, self._levels)


class FrozenBackbone(OnDevice):
    """A backbone prepared for inference: on its device, in its precision, batch norms folded."""

    def __init__(self, pretrained: Pretrained, hardware: Hardware, size: int = 160) -> None:
        """Try the network on a square image of side `size`. For warps, pass the crops' size."""
        super().__init__(hardware)
        self.normalise, self.arithmetic = Normaliser(pretrained), self.precision

        probe = torch.randn(1, 3, size, size, generator=torch.Generator().manual_seed(0))
        try:
            with torch.no_grad():
                backbone = adapt(pretrained.model).eval()
                self.channels = {k: v.shape[1] for k, v in backbone(probe)._asdict().items()}
                backbone = fold_batch_norm(backbone, probe)
        except (RuntimeError, AssertionError, AttributeError, TypeError, IndexError) as error:
            raise RcnnError(
                f"Cannot take features from {pretrained.architecture} at {size} pixels: {error}\n"
                "Try its native features.size, or a timm network that has forward_intermediates."
            ) from error
        self.backbone = self.call(backbone.to, self.device, self.dtype)
        self.call(self.backbone.to_channels_last)

    def quantise(self) -> None:
        """Switch to 8-bit linear layers on a CPU where torch has the kernels, or do nothing."""
        if self.on_cpu and torch.backends.mkldnn.is_available():
            from rcnn.runtime.int8 import quantise

            for part in self.backbone.quantisable():
                quantise(part)
                self.arithmetic = f"{self.precision}+int8"

    def __call__(self, images: Tensor) -> Layers:
        with torch.inference_mode():
            return self.backbone(self.upload(images))

    def to_half(self, features: Tensor) -> Array:
        """Return features as the fp16 array in which they are stored, or raise if they overflow."""
        half = features.half()
        refuse_overflow(half, self.precision)
        return half.contiguous().cpu().numpy()
