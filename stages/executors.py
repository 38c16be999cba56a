"""Where a stage's work runs: on threads here, a process per GPU, Dask, or torchrun's ranks.

An executor fills the slots of some of a stage's images, and yields how many as they finish.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from functools import partial
from itertools import dropwhile
from typing import Any

from rcnn.errors import RcnnError
from rcnn.parallel import thread_map
from stages import ranks
from stages.learner import Learner
from stages.orders import Order, fill
from stages.stage import PerImageStage, Stage

Executor = Callable[[PerImageStage, list[int]], Iterator[int]]

MAX_CHUNK = 32  # images in a task
CHUNKS = 128  # at least, so that the workers end together
CONNECT_SECONDS = 10

_device = ""  # of a process that has one to itself


def compute(stage: Stage) -> None:
    if not isinstance(stage, PerImageStage):
        if isinstance(stage, Learner) and ranks.are_launched():
            ranks.summon(stage)
        stage.compute()
        return
    numbers = stage.missing_numbers()
    stage.prepare_workers()
    if (executor := _executor(stage)) is not on_threads:
        stage.release()  # whatever this process loaded to check the settings
    with stage.run.console.progress(stage.name, len(numbers)) as advance:
        for count in executor(stage, numbers):
            for _ in range(count):
                advance()
    if executor is not on_threads:
        stage.run.cache.list_afresh()
        if stage.missing_numbers():
            raise RcnnError(
                f"The workers' files have not appeared in {stage.run.cache.folder}. Every machine "
                "must share that folder. If they do, run the command again."
            )


def _executor(stage: PerImageStage) -> Executor:
    if stage.run.placement.scheduler:
        return on_dask
    if ranks.are_launched():
        return ranks.on_ranks
    if stage.runs_a_network():
        from rcnn.networks.device import all_devices, find_device

        devices = all_devices(names := stage.run.hardware.device)
        if len(devices) > 1:  # `auto` may find that the first few do not work.
            first = str(find_device(names))
            devices = list(dropwhile(lambda name: name != first, devices))
        if len(devices) > 1:
            return partial(on_devices, devices)
    return on_threads


def on_threads(stage: PerImageStage, numbers: list[int]) -> Iterator[int]:
    samples = stage.samples()
    for _ in thread_map(stage.worker(), (samples[n] for n in numbers), stage.threads()):
        yield 1


def on_devices(devices: list[str], stage: PerImageStage, numbers: list[int]) -> Iterator[int]:
    """A process for each. They share the cores."""
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor

    context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
    unclaimed = context.SimpleQueue()
    for device in devices:
        unclaimed.put(device)
    stage.run.console.say(f"{stage.name} runs on {', '.join(devices)}.")
    workers = max(stage.run.hardware.workers // len(devices), 1)
    pool = ProcessPoolExecutor(len(devices), context, _claim_device, (unclaimed,))
    try:
        # As few as may be, because a device waits for the first image of each to be decoded.
        chunks = _chunks(numbers, 4 * len(devices))
        yield from pool.map(partial(_fill_on_device, Order.of(stage), workers), chunks)
    except BrokenExecutor as error:
        raise RcnnError(
            "A worker died, perhaps for lack of memory. Run the command again to go on."
        ) from error
    finally:
        pool.shutdown(cancel_futures=True)


def _claim_device(unclaimed: Any) -> None:
    import multiprocessing
    import os
    import signal
    import threading

    global _device
    _device, parent = unclaimed.get(), multiprocessing.parent_process()
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C is for the parent to report

    def leave_with_parent() -> None:
        """Or, were that killed, this process would hold its device for ever."""
        assert parent
        parent.join()
        os._exit(1)

    threading.Thread(target=leave_with_parent, daemon=True).start()


def _fill_on_device(order: Order, workers: int, numbers: Sequence[int]) -> int:
    return fill(order.on(_device, workers), numbers)


def on_dask(stage: PerImageStage, numbers: list[int]) -> Iterator[int]:
    """Dask gives a dead worker's tasks to the others."""
    try:
        from distributed import Client, KilledWorker, as_completed
    except ImportError as error:
        raise RcnnError("--scheduler needs Dask. Install it: pip install '.[dask]'") from error
    address = stage.run.placement.scheduler
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise RcnnError(
            f"No Dask scheduler answers at {address}. Start one, and give its address, such as "
            "tcp://127.0.0.1:8786."
        ) from error
    with client:
        workers = client.nthreads()
        stage.run.console.say(
            f"{stage.name} runs on Dask: {len(workers)} workers, {sum(workers.values())} threads."
            + " It waits for one to join." * (not workers)
        )
        task = partial(_fill_on_dask, Order.of(stage))
        try:
            futures = client.map(task, _chunks(numbers, CHUNKS), pure=False)
            for future in as_completed(futures, loop=client.loop):
                yield future.result()
        except KilledWorker as error:
            raise RcnnError(
                "The same images killed several workers, perhaps for lack of memory. Raise their "
                "--memory-limit and run the command again; finished work is kept."
            ) from error


def _fill_on_dask(order: Order, numbers: Sequence[int]) -> int:
    from distributed import get_worker

    return fill(order.on(order.hardware.device, get_worker().state.nthreads), numbers, threads=1)


def _chunks(numbers: list[int], least: int) -> list[list[int]]:
    size = min(max(len(numbers) // least, 1), MAX_CHUNK)
    return [numbers[start : start + size] for start in range(0, len(numbers), size)]
