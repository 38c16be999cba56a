"""The threads that call torch: several on a CPU, and one for each accelerator.

MPS crashes the process if two threads use it at once. So all that touches an accelerator, uploads
and probes included, is sent to one thread, which every network in the process shares.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

_threads: dict[tuple[str, int], ThreadPoolExecutor] = {}


def use_cores(count: int) -> None:
    """Set how many cores torch's operations use when this thread calls them."""
    torch.get_num_threads()  # Torch's lazy set-up would otherwise take another thread's count.
    torch.set_num_threads(count)
    torch.set_flush_denormal(True)  # Dead channels' tiny weights are very slow on some processors.


def accelerator_thread(device: torch.device) -> ThreadPoolExecutor:
    """Return the one-thread executor through which all work on this accelerator must go."""
    # An executor starts no thread until it is used, and `setdefault` is atomic.
    unused = ThreadPoolExecutor(1, device.type, use_cores, (1,))
    return _threads.setdefault((device.type, device.index or 0), unused)


def call_on[Result](
    device: torch.device, function: Callable[..., Result], *arguments: Any
) -> Result:
    """Call `function` on an accelerator's thread and wait for it. For a CPU, call it here.

    That thread cannot wait for itself, so `function` must not send it further work.
    """
    if device.type == "cpu":
        return function(*arguments)
    return accelerator_thread(device).submit(function, *arguments).result()
