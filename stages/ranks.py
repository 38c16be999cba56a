"""Running under `torchrun`. Rank 0 runs the command, and the others do as it orders."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from rcnn.parallel import one_core_each, thread_map
from stages.learner import Learner
from stages.orders import Order, fill, forget
from stages.stage import PerImageStage, Stage

PATIENCE = timedelta(days=30)  # the others wait while rank 0 works alone

Message = tuple[Order, list[int]] | None


def are_launched() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ and int(os.environ["WORLD_SIZE"]) > 1


@contextmanager
def joined() -> Iterator[None]:
    """Under torchrun only rank 0 runs the block, and every rank's process ends with it."""
    if not are_launched():
        yield
        return
    os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")  # or DDP lectures on unused layers
    from torch import cuda, distributed

    backend = "cpu:gloo,cuda:nccl" if cuda.is_available() else "gloo"
    distributed.init_process_group(backend, timeout=PATIENCE)
    if distributed.get_rank():
        _follow()
    else:
        yield  # after an error, torchrun stops the others
        _broadcast(None)
    _leave()


def summon(stage: Stage) -> None:
    """Have the others train along."""
    _broadcast((Order.of(stage), []))


def on_ranks(stage: PerImageStage, numbers: list[int]) -> Iterator[int]:
    from torch import distributed

    _broadcast((Order.of(stage), numbers))
    count, samples = distributed.get_world_size(), stage.samples()
    own = (samples[number] for number in numbers[::count])
    for done, _ in enumerate(thread_map(stage.worker(), own, stage.threads())):
        yield min(count, len(numbers) - done * count)  # the others keep about the same pace
    _meet()


def _follow() -> None:
    from torch import distributed

    while message := _broadcast(None):
        order, numbers = message
        if numbers:
            fill(order, numbers[distributed.get_rank() :: distributed.get_world_size()])
            forget()
            _meet()
        else:
            stage = order.stage()
            assert isinstance(stage, Learner)
            with one_core_each():
                stage.follow()


def _leave() -> None:
    """End this process once no rank needs it.

    The ranks meet in torchrun's store. After a barrier of gloo's own, the first to leave would
    close sockets that another may still be reading, which gloo takes for a failure.
    """
    from torch import distributed

    assert distributed.group.WORLD
    store = distributed.group.WORLD.get_group_store()
    keys = [f"finished/{rank}" for rank in range(distributed.get_world_size())]
    store.set(keys[distributed.get_rank()], "yes")
    store.wait(keys, PATIENCE)
    # Gloo's threads can abort a process while Python shuts down, which would fail finished work.
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)


def _broadcast(message: Message) -> Message:
    """Rank 0's."""
    from torch import device, distributed

    distributed.broadcast_object_list(messages := [message], device=device("cpu"))
    return messages[0]


def _meet() -> None:
    """A barrier on the CPU's backend."""
    from torch import distributed, zeros

    distributed.all_reduce(zeros(1))
