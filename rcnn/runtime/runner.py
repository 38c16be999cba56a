"""Running a frozen network on arrays, in batches that fit the device's memory."""

import sys
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from rcnn.arrays import Array
from rcnn.runtime.hardware import Hardware
from rcnn.runtime.memory import keep_freed_memory
from rcnn.runtime.out_of_memory import explaining_out_of_memory, is_out_of_memory
from rcnn.runtime.parallel import is_worker, raise_if_cancelled


class Runner:
    """A network in torch or in ONNX Runtime. Several threads may call it at once.

    On a CPU each of its threads runs whole batches by itself. That is faster than splitting every
    small convolution between cores.
    """

    device, on_cpu = "cpu", True
    arithmetic: str
    facts: dict[str, Any]

    def __init__(
        self, threads: ThreadPoolExecutor, shared: ThreadPoolExecutor | None = None
    ) -> None:
        """Any `shared` thread uses all the cores, for callers that have one input at a time."""
        self._pools, self._longest_batch = (shared or threads, threads), sys.maxsize
        keep_freed_memory()

    @property
    def _threads(self) -> ThreadPoolExecutor:
        return self._pools[is_worker()]

    def forward(self, *inputs: Any) -> list[Array]:
        """Run the network on the calling thread, which must be one of its own."""
        raise NotImplementedError

    def upload(self, values: Array) -> Any:
        """Move an array to the device, to be worked on there. Only its own threads may do so."""
        return values

    def __call__(self, *inputs: Any) -> list[Array]:
        return self.run(lambda: self.forward(*inputs))

    def on_all_cores(self, *inputs: Any) -> list[Array]:
        """Run the network on an input so large that it has the machine to itself."""
        return self(*inputs)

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


def cpu_threads(hardware: Hardware, use_cores: Callable[[int], None]) -> list[ThreadPoolExecutor]:
    """Return the arguments of a `Runner` on a CPU. Each thread starts by calling `use_cores`."""
    layouts = [(hardware.workers, 1), (1, hardware.workers)][: 1 + hardware.together]
    return [ThreadPoolExecutor(count, "network", use_cores, (cores,)) for count, cores in layouts]
