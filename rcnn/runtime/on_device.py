"""Running frozen layers on a device, in batches that fit its memory."""

import sys
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor

from rcnn.runtime.device import DTYPES, find_device, find_precision
from rcnn.runtime.hardware import Hardware
from rcnn.runtime.memory import keep_freed_memory
from rcnn.runtime.out_of_memory import explaining_out_of_memory, is_out_of_memory
from rcnn.runtime.parallel import raise_if_cancelled
from rcnn.runtime.threads import accelerator_thread, call_on, use_cores


class OnDevice:
    """The base of frozen networks. Only code run through its methods may touch the device.

    On a CPU each thread runs whole batches by itself. That is faster than splitting every small
    convolution between cores, and makes the result the same for any number of cores.
    """

    def __init__(self, hardware: Hardware) -> None:
        self.device = find_device(hardware.device)
        self.precision = find_precision(hardware.precision, self.device)
        self.dtype, self.on_cpu = DTYPES[self.precision], self.device.type == "cpu"
        self._longest_batch = sys.maxsize
        keep_freed_memory()
        if self.on_cpu:
            threads, cores = (1, hardware.workers) if hardware.together else (hardware.workers, 1)
            self._threads = ThreadPoolExecutor(threads, "network", use_cores, (cores,))
        else:
            self._threads = accelerator_thread(self.device)

    def upload(self, values: Tensor) -> Tensor:
        """Move a tensor to the network's device and precision."""
        return values.to(self.device, self.dtype)

    def call[Result](self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Run one piece of preparation, such as moving weights or an image to the device."""
        with explaining_out_of_memory(
            f"{self.device} has too little free memory for the network. Free some, use "
            "--device cpu, or choose a smaller features.backbone."
        ):
            return call_on(self.device, function, *arguments)

    def map[Item, Result](
        self, function: Callable[[Item], Result], jobs: Iterable[Item]
    ) -> list[Result]:
        """Run `function` on each job on the network's threads, and return the results in order."""
        with explaining_out_of_memory(
            f"{self.device} runs out of memory on a single input. Free some, use --device cpu, "
            "or lower features.size or maps.pixels."
        ):
            results = []
            for result in self._threads.map(function, jobs):  # Leaving early cancels the rest.
                raise_if_cancelled()
                results.append(result)
            return results

    def run[Result](self, function: Callable[[], Result]) -> Result:
        """Call `function` once on one of the network's threads, and return its result."""
        return self.map(lambda _: function(), [0])[0]

    def infer[Result](self, function: Callable[[], Result]) -> Result:
        """Do the same, with no record kept for gradients."""
        return self.run(torch.inference_mode()(function))

    def in_batches(self, function: Callable[[slice], None], count: int, size: int) -> None:
        """Call `function` on slices of up to `size` rows that together cover `count` rows.

        The batch size is halved whenever the device runs out of memory.
        """

        def run(start: int) -> None:
            stop = min(start + size, count)
            while start < stop:
                length = min(stop - start, self._longest_batch)
                try:
                    function(slice(start, start + length))
                    start += length
                except RuntimeError as error:
                    if length == 1 or not is_out_of_memory(error):
                        raise
                    self._longest_batch = length // 2

        self.map(run, range(0, count, size))
