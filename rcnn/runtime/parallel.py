"""Threads for per-image and per-class work. Everything heavy that we call releases the GIL."""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, closing
from importlib import import_module
from itertools import repeat
from typing import Any

from rcnn.runtime.cpu_quota import cpu_quota

Map = Callable[..., Iterable[Any]]  # the built-in `map`, or one that shares the work among threads

_worker = threading.local()


def local_ranks() -> int:
    """Return the number of ranks that torchrun has started on this machine, or 1 without it."""
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def usable_cores() -> int:
    """Return how many cores affinity and any CPU quota allow, divided among the local ranks."""
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    return max(min(cores, cpu_quota() or cores) // local_ranks(), 1)


def keep_libraries_to_quota() -> None:
    """Limit the threads of torch and BLAS to the CPU quota, if there is one.

    Call this before they load, or they start a thread for each of the host's cores.
    """
    if cpu_quota():
        os.environ.setdefault("OMP_NUM_THREADS", str(usable_cores()))


def single_threaded_blas(library: str = "scipy.linalg") -> AbstractContextManager[object]:
    """Keep BLAS to the thread that calls it, in numpy and in that library.

    Our own threads fill the cores, and sums are then added in one order however many there are.
    """
    import_module(library)  # Only a BLAS that is loaded can be limited.
    from threadpoolctl import threadpool_limits

    return threadpool_limits(1, "blas")


def thread_map[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], workers: int, ahead: int = 4
) -> Generator[Result, None, None]:
    """Yield `function` of each item in order, computed on `workers` threads.

    Each worker runs only `ahead` items ahead of the consumer, so memory use stays flat.
    """
    ended = threading.Event()
    pool = ThreadPoolExecutor(workers, initializer=setattr, initargs=(_worker, "ended", ended))
    running: deque[Future[Result]] = deque()
    try:
        for future in _submitted(pool, function, items):
            running.append(future)
            while running and (running[0].done() or len(running) > ahead * workers):
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        ended.set()
        pool.shutdown(cancel_futures=True)


def _submitted(
    pool: ThreadPoolExecutor, function: Callable[[Any], Any], items: Iterable[Any]
) -> Iterator[Future[Any]]:
    """An error from the `items` themselves waits its turn, so that no earlier result is lost."""
    try:
        for item in items:
            yield pool.submit(function, item)
    except Exception as error:
        (failed := Future[Any]()).set_exception(error)
        yield failed


def read_ahead[Item](items: Iterator[Item]) -> Iterator[Item]:
    """Yield the items, none of which may be None, while another thread gets the next few."""
    with closing(thread_map(lambda _: next(items, None), repeat(None), 1, ahead=2)) as results:
        while (item := next(results)) is not None:
            yield item


def is_worker() -> bool:
    """Tell whether a `thread_map` runs this thread, and so keeps the other cores busy."""
    return hasattr(_worker, "ended")


def raise_if_cancelled() -> None:
    """Raise `CancelledError` if the `thread_map` that runs this thread has ended.

    A long job calls this now and then, so that Ctrl-C need not wait for it to finish.
    """
    if is_worker() and _worker.ended.is_set():
        raise CancelledError
