"""Choosing the device that torch works on, and its precision."""

import os
import re
import warnings

import torch
from torch.nn import functional

from rcnn.errors import RcnnError
from rcnn.runtime.parallel import local_ranks
from rcnn.runtime.threads import call_on

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}

# On a CPU without one of these flags, bf16 is slower than fp32. Apple's processors report plain
# "bf16", but torch has no fast path for them. It has one for Arm's servers, which report SVE too.
FAST_BF16 = "avx512_bf16", "amx_bf16", "sve_bf16"


def all_devices(names: str) -> list[str]:
    """Expand a comma-separated list of devices into their names.

    `auto`, or an accelerator type without a number, stands for every supported accelerator.
    """
    best = torch.accelerator.current_accelerator(check_available=True)
    if best and names in ("auto", best.type):
        count = torch.accelerator.device_count()
        supported = [n for n in range(count) if best.type != "cuda" or not _is_too_old(n)]
        if supported:
            return [f"{best.type}:{n}" for n in supported] if count > 1 else [best.type]
    return ["cpu"] if names == "auto" else [name.strip() for name in names.split(",")]


def find_device(names: str) -> torch.device:
    """Return the first of the comma-separated devices, or under torchrun this rank's device.

    `auto` takes the first accelerator that works, and otherwise the CPU. A rank never falls back,
    because it could not then train with the others.
    """
    if names != "auto" or int(os.environ.get("WORLD_SIZE", 1)) > 1:
        name = _own_device(all_devices(names))
        if fault := _fault_of(name):
            raise RcnnError(f"{fault}\nTry --device cpu.")
        return torch.device(name)
    for name in all_devices(names):
        if not (fault := _fault_of(name)):
            return torch.device(name)
        warnings.warn(f"{fault}\nIt is passed over.", stacklevel=1)
    return torch.device("cpu")


def _fault_of(name: str) -> str | None:
    try:
        device = torch.device(name)
        call_on(device, _probe, device)
    except (RuntimeError, AssertionError, ImportError) as error:
        return f"Cannot use the device {name!r}: {str(error).splitlines()[0]}"
    return None


def find_precision(name: str, device: torch.device) -> str:
    """Resolve `auto` to fp16 on an accelerator, bf16 on a CPU where that is fast, or else fp32."""
    if name != "auto":
        return name
    if device.type != "cpu":
        return "fp16"
    return "bf16" if any(map(torch.cpu.get_capabilities().get, FAST_BF16)) else "fp32"


def mixed_precision(device: torch.device, precision: str) -> torch.autocast:
    """Return the context in which layers with fp32 weights compute in that precision."""
    is_mixed = precision != "fp32"
    return torch.autocast(device.type, DTYPES[precision] if is_mixed else None, is_mixed)


def _is_too_old(number: int) -> bool:
    """Return whether the GPU predates all of torch's CUDA kernels. This takes no GPU memory."""
    built = re.findall(r"(?:sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    oldest = min(((int(major), int(minor)) for major, minor in built), default=None)
    try:
        is_too_old = oldest is not None and torch.cuda.get_device_capability(number) < oldest
    except RuntimeError:  # CUDA does not start, which the probe is going to report.
        return False
    if is_too_old:
        message = f"cuda:{number} is too old for this build of torch, so it is passed over."
        warnings.warn(message, stacklevel=1)
    return is_too_old


def _own_device(devices: list[str]) -> str:
    """Return this rank's device. Ranks may share the CPU, but NCCL fails if two share a GPU."""
    ranks = local_ranks()
    taken = [devices[rank % len(devices)] for rank in range(ranks)]
    accelerators = [name for name in taken if not name.startswith("cpu")]
    if len(distinct := dict.fromkeys(accelerators)) < len(accelerators):
        raise RcnnError(
            f"Each rank needs a GPU of its own, but this machine's {ranks} ranks have only "
            f"{', '.join(distinct)}. Give torchrun --nproc-per-node {len(distinct)}, or use "
            "--device cpu."
        )
    return devices[int(os.environ.get("LOCAL_RANK", 0)) % len(devices)]


def _probe(device: torch.device) -> None:
    """Run real kernels, because a GPU that has none can still allocate memory and clear it."""
    ones = torch.ones(1, 1, 3, 3, device=device)
    functional.conv2d(ones, ones).cpu()
