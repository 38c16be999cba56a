"""The device that torch works on, its precision, and the threads that feed it."""

import os
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch
from torch import Tensor

from rcnn.errors import RcnnError
from rcnn.hardware import Hardware
from rcnn.memory import keep_freed_memory
from rcnn.parallel import stop_if_unwanted

Job = TypeVar("Job")
Result = TypeVar("Result")

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


def all_devices(names: str) -> list[str]:
    """Those joined by commas. `auto`, or a kind with no number, is every accelerator."""
    best = torch.accelerator.current_accelerator(check_available=True)
    if best and names in ("auto", best.type) and (count := torch.accelerator.device_count()) > 1:
        return [f"{best.type}:{number}" for number in range(count)]
    return [str(best or "cpu")] if names == "auto" else [name.strip() for name in names.split(",")]


def find_device(names: str) -> torch.device:
    """The first of them, or under torchrun this rank's."""
    devices = all_devices(names)
    name = devices[int(os.environ.get("LOCAL_RANK", 0)) % len(devices)]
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


def use_cores(count: int) -> None:
    """Set how many cores torch's operations take when this thread calls them."""
    torch.get_num_threads()  # a thread's first call would otherwise take another's count later
    torch.set_num_threads(count)
    torch.set_flush_denormal(True)  # dead channels' tiny weights are very slow on some processors


class OnDevice:
    """Frozen layers on their device, with the threads that run them.

    On a CPU each thread runs whole batches by itself. That beats splitting every small convolution
    between cores, and makes the result the same for any number of them. An accelerator gets one.
    """

    def __init__(self, hardware: Hardware) -> None:
        self.device = find_device(hardware.device)
        self.precision = find_precision(hardware.precision, self.device)
        self.dtype, self.on_cpu = DTYPES[self.precision], self.device.type == "cpu"
        self._longest_batch = sys.maxsize
        keep_freed_memory()
        threads = hardware.workers if self.on_cpu and not hardware.together else 1
        cores = hardware.workers if hardware.together else 1
        self._threads = ThreadPoolExecutor(threads, "network", use_cores, (cores,))

    def upload(self, values: Tensor) -> Tensor:
        return values.to(self.device, self.dtype)

    def map(self, function: Callable[[Job], Result], jobs: Iterable[Job]) -> list[Result]:
        """Run `function`, which calls these layers, on their threads."""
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
