"""Threads for per-image and per-class work. Everything heavy that we call releases the GIL."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def one_core_each() -> AbstractContextManager[object]:
    """Keep BLAS to the thread that calls it.

    Our own threads fill the cores, and sums are then added in one order however many there are.
    """
    import scipy.linalg  # noqa: F401  (loads its BLAS and numpy's; only then can they be limited)
    from threadpoolctl import threadpool_limits

    return threadpool_limits(1, "blas")


def thread_map(
    function: Callable[[Item], Result], items: Iterable[Item], workers: int
) -> Iterator[Result]:
    """Like `map`. It runs only a little ahead, so memory stays flat and an error stops it soon."""
    pool = ThreadPoolExecutor(workers)
    running: deque[Future[Result]] = deque()
    try:
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) > 4 * workers:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
