"""Choosing the runtime of a frozen network. On a machine with no GPU, this imports no torch."""

import os
import platform
from glob import glob

from rcnn.runtime.blueprint import Blueprint
from rcnn.runtime.hardware import Hardware
from rcnn.runtime.runner import Runner

# Linux shows NVIDIA's GPUs, AMD's, and those of Windows in WSL by these files.
GPU_FILES = "/dev/nvidia[0-9]*", "/dev/kfd", "/dev/dxg"


def start(blueprint: Blueprint, hardware: Hardware) -> Runner:
    """Load the network in ONNX Runtime on a CPU, unless half precision or torch is asked for."""
    runtime = hardware.runtime or os.environ.get("RCNN_RUNTIME")
    is_allowed = hardware.precision in ("auto", "fp32") and runtime != "torch"
    if is_allowed and means_cpu(hardware.device):
        from rcnn.runtime.in_onnx_runtime import InOnnxRuntime
        from rcnn.runtime.preparation import prepared

        if graph := prepared(blueprint):
            return InOnnxRuntime(graph, hardware)
    return start_in_torch(blueprint, hardware)


def start_in_torch(blueprint: Blueprint, hardware: Hardware) -> Runner:
    from rcnn.runtime.in_torch import InTorch

    return InTorch(blueprint.build(), hardware)


def means_cpu(device: str) -> bool:
    """Tell whether a value of `--device` comes down to the CPU."""
    if device == "cpu" or (device == "auto" and not _may_have_a_gpu()):
        return True
    from rcnn.runtime.device import find_device

    return find_device(device).type == "cpu"


def _may_have_a_gpu() -> bool:
    return platform.system() != "Linux" or any(map(glob, GPU_FILES))
