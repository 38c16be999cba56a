"""Running a frozen backbone as fast as the hardware allows."""

import copy
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import TypeVar

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from rcnn.arrays import Array, Pixels
from rcnn.errors import RcnnError
from rcnn.hardware import Hardware
from rcnn.memory import keep_freed_memory
from rcnn.networks.backbones import Backbone, Layers, adapt
from rcnn.networks.weights import Pretrained
from rcnn.parallel import stop_if_unwanted

Job = TypeVar("Job")
Result = TypeVar("Result")

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


def find_device(name: str) -> torch.device:
    if name == "auto":
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    try:
        torch.zeros(1, device=name).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).splitlines()[0]
        raise RcnnError(f"Cannot use the device {name!r}: {cause}\nTry --device cpu.") from error
    return torch.device(name)


def find_precision(name: str, device: torch.device) -> str:
    if name != "auto":
        return name
    if device.type != "cpu":
        return "fp16"
    # Torch emulates bf16 on other processors, which is slower than fp32.
    has = torch.cpu.get_capabilities()
    return "bf16" if any(has.get(flag) for flag in ("avx512_bf16", "amx_bf16", "bf16")) else "fp32"


def fold_batch_norm(backbone: Backbone, probe: Tensor) -> Backbone:
    """A copy with each batch norm merged into the convolution before it.

    "Before" goes by the order of declaration, so `probe` images check the result, and a network
    that is wired otherwise comes back as it was.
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


class Network:
    """A backbone on its device, with the threads that run it.

    On a CPU each thread runs whole batches by itself. That beats splitting every small convolution
    between cores, and makes the result the same for any number of them. An accelerator gets one.
    """

    def __init__(self, pretrained: Pretrained, size: int, hardware: Hardware) -> None:
        self.device = find_device(hardware.device)
        self.precision = find_precision(hardware.precision, self.device)
        self.on_cpu = self.device.type == "cpu"
        std = np.array(pretrained.std)
        levels = (np.arange(256).reshape(256, 1, 1) / 255 - pretrained.mean) / std
        self._normalised_levels = levels.astype(np.float32)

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
        self.backbone = backbone.to(self.device, DTYPES[self.precision])
        self.backbone.to(memory_format=torch.channels_last)
        self._longest_batch = sys.maxsize
        keep_freed_memory()
        threads = hardware.workers if self.on_cpu else 1
        self._threads = ThreadPoolExecutor(threads, initializer=_keep_to_one_core)

    def normalise(self, image: Pixels) -> Array:
        """(H, W, 3) float32 as the weights expect, with their mean colour at zero."""
        return cv2.LUT(image, self._normalised_levels)

    def __call__(self, images: Tensor) -> Layers:
        with torch.inference_mode():
            return self.backbone(self.upload(images))

    def upload(self, values: Tensor) -> Tensor:
        return values.to(self.device, DTYPES[self.precision])

    def stride(self) -> int:
        """Pixels per cell of the last map."""
        probes = (self.upload(torch.zeros(1, 3, 64, width)) for width in (224, 448))
        with torch.inference_mode():
            narrow, wide = (self.backbone.maps(probe)[1].shape[3] for probe in probes)
        return round(224 / (wide - narrow))

    def map(self, function: Callable[[Job], Result], jobs: Iterable[Job]) -> list[Result]:
        """Run `function`, which calls this network, on the network's threads."""
        try:
            results = []
            for result in self._threads.map(function, jobs):  # leaving early cancels the rest
                stop_if_unwanted()
                results.append(result)
            return results
        except torch.OutOfMemoryError as error:
            raise RcnnError(
                f"{self.device} runs out of memory on a single input. Free some, use --device cpu, "
                "or lower features.size or maps.pixels."
            ) from error

    def in_batches(self, function: Callable[[slice], None], count: int, size: int) -> None:
        """`map` over slices of `count` rows. They get shorter if the device runs out of memory."""

        def run(start: int) -> None:
            stop = min(start + size, count)
            while start < stop:
                length = min(stop - start, self._longest_batch)
                try:
                    function(slice(start, start + length))
                    start += length
                except torch.OutOfMemoryError:
                    if length == 1:
                        raise
                    self._longest_batch = length // 2

        self.map(run, range(0, count, size))

    def to_half(self, features: Tensor) -> Array:
        """Features as they are stored."""
        half = features.half()
        if not half.sum(dtype=torch.float32).isfinite():
            raise RcnnError(
                f"The backbone's features overflow in {self.precision}. "
                "Try --precision fp32; if that fails too, its weights are at fault."
            )
        return half.contiguous().cpu().numpy()


def _keep_to_one_core() -> None:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # dead channels' tiny weights are very slow on some processors
