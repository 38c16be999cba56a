"""The training loop that every detector shares."""

import math
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from rcnn.arrays import Array
from rcnn.errors import RcnnError
from rcnn.runtime.device import find_device, find_precision, mixed_precision
from rcnn.runtime.hardware import Hardware
from rcnn.runtime.memory import keep_freed_memory
from rcnn.runtime.out_of_memory import explaining_out_of_memory
from rcnn.runtime.parallel import thread_map
from rcnn.runtime.threads import call_on, use_cores
from rcnn.settings.learning import Learning
from rcnn.text import some_of
from rcnn.training.gradients import AcrossRanks, Objective, OnThreads, Part, PartLosses, Rank
from rcnn.training.job import PLAIN_JOB, Checkpoint, Job
from rcnn.training.optimiser import Optimiser, lr_factor

LOG_ROWS = 200  # The loss log has at most this many rows, each the mean of its steps.
NOTES = 10  # The recent losses are reported this many times in a run.
MAX_LOADERS = 16  # Each loader thread holds a step's inputs in memory.
NAMED = 8  # An error message names at most this many images.

Differentiate = OnThreads | AcrossRanks
State = dict[str, Array]  # the weights, the optimiser's buffers and the losses so far


class Task(Protocol):
    """What `fit` needs in order to train a network: its data, its losses and its length."""

    network: nn.Module
    steps: int
    parts_per_step: int

    def pretrained(self) -> Iterable[nn.Parameter]:
        """Return the parameters whose learning rate is multiplied by `pretrained_factor`."""

    def new_layers(self) -> dict[str, Tensor]:
        """Return the trained tensors that are not part of the backbone, by name."""

    def load(self, step: int) -> list[Part]:
        """Return this rank's parts of a step, which must be the same on every call.

        Several threads call this, ahead of the step that is being trained.
        """

    def losses(self, inputs: Any, device: torch.device) -> dict[str, Tensor]:
        """Return the named scalar losses for one part's inputs.

        On a CPU, several threads call this at once if a step has several parts.
        """


def fit(
    task: Task,
    settings: Learning,
    hardware: Hardware,
    job: Job = PLAIN_JOB,
    paused: State | None = None,
) -> dict[str, list[float]]:
    """Train the task's network in place, and return the columns of the loss log.

    Given what `fit_and_pause` returned, it takes only the remaining steps.
    """
    trainer = _train(task, settings, hardware, job, paused or {}, task.steps)
    task.network.eval()
    return trainer.log()


def fit_and_pause(
    task: Task, settings: Learning, hardware: Hardware, job: Job, steps: int
) -> State:
    """Take only the first `steps` of the task's schedule, and return the state to go on from."""
    trainer = _train(task, settings, hardware, job, {}, steps)
    return call_on(trainer.device, trainer.state, trainer.statistics())


def _train(
    task: Task, settings: Learning, hardware: Hardware, job: Job, start: State, stop: int
) -> "_Trainer":
    device = find_device(hardware.device)
    with explaining_out_of_memory(
        f"{device} runs out of memory in training. Free some, or lower maps.pixels or the regions "
        "and unfreeze settings."
    ):
        trainer = call_on(device, _Trainer, task, settings, hardware, device)
        first = call_on(device, trainer.restore, (saved := job.checkpoint.restore()) or start)
        if saved and first:
            job.note(f"resuming from step {first:,}")
        _take_steps(trainer, job, range(first, stop))
        call_on(device, task.network.cpu)
    return trainer


def _take_steps(trainer: "_Trainer", job: Job, steps: range) -> None:
    """Give an accelerator's thread one step at a time, so that Ctrl-C can interrupt between two."""
    task, device = trainer.task, trainer.device
    for _ in range(steps.start):
        job.progress()
    loaders = 1 if device.type == "cpu" else min(trainer.hardware.workers, MAX_LOADERS)
    batches = thread_map(task.load, steps, loaders, ahead=1)
    with closing(batches), trainer.differentiating() as differentiate:
        for step, parts in zip(steps, batches, strict=True):
            call_on(device, trainer.step, step, parts, differentiate, job.checkpoint)
            job.progress()
            if (step + 1) % math.ceil(task.steps / NOTES) == 0:
                job.note(f"step {step + 1:,} of {task.steps:,}, {trainer.recent_losses()}")


class _Trainer:
    def __init__(
        self, task: Task, settings: Learning, hardware: Hardware, device: torch.device
    ) -> None:
        self.task, self.settings, self.hardware, self.device = task, settings, hardware, device
        self.precision = find_precision(hardware.precision, self.device)
        if self.device.index is not None and self.device.type != "cpu":
            torch.accelerator.set_device_index(self.device)  # The ranks communicate through it.
        task.network.to(self.device)
        self.weights = {n: p for n, p in task.network.named_parameters() if p.requires_grad}
        self.optimiser = Optimiser(
            list(self.weights.values()), task.pretrained(), settings, self.precision == "fp16"
        )
        self.history: dict[str, list[float]] = {}
        keep_freed_memory()

    @contextmanager
    def differentiating(self) -> Iterator[Differentiate]:
        """Yield the function that computes a step's gradients from its parts.

        On a CPU the parts run side by side, which is faster than splitting each small operation.
        """
        workers, before = self.hardware.workers, torch.get_num_threads()
        alone, on_cpu = Rank.current().world_size == 1, self.device.type == "cpu"
        count = min(workers, self.task.parts_per_step) if alone and on_cpu else 1
        objective = Objective(self.task.network, self._losses, self.optimiser.scaler.scale)
        parameters = self.optimiser.parameters
        use_cores(workers // count)
        try:
            with ThreadPoolExecutor(count, "train", use_cores, (workers // count,)) as threads:
                if alone:
                    self.optimiser.use_threads(each := threads.map if on_cpu else map)
                    yield OnThreads(objective, parameters, each)
                else:
                    yield call_on(self.device, AcrossRanks, objective, parameters)
        finally:
            torch.set_num_threads(before)

    def step(
        self, step: int, parts: list[Part], differentiate: Differentiate, checkpoint: Checkpoint
    ) -> None:
        """Compute a step's gradients, offer a checkpoint, and update the weights.

        A step whose fp16 gradient overflows is repeated at a lower loss scale, never skipped. The
        ranks share their gradients, so they all repeat the same steps.
        """
        statistics = self.statistics()  # The forward pass is about to change these.
        while True:
            part_losses, gradients = differentiate(parts)
            losses = self._mean_losses(part_losses, step)
            if self.optimiser.set_gradients(gradients):
                break
            if not self.optimiser.lower_loss_scale():
                raise self._diverged("gradient", step, part_losses)
            self.task.network.load_state_dict(statistics, strict=False)
            parts = self.task.load(step)  # The failed attempt has advanced the parts' generators.
        # Only now are these weights known to be good.
        checkpoint.offer(partial(self.state, statistics))
        self.update(step, losses)

    def _mean_losses(self, parts: list[PartLosses], step: int) -> dict[str, float]:
        means: dict[str, float] = {}
        for part in parts:
            if not all(map(math.isfinite, part.losses.values())):
                raise self._diverged("loss", step, [part])
            for name, value in part.losses.items():
                means[name] = means.get(name, 0) + value * part.weight
        return means

    def _losses(self, inputs: Any) -> dict[str, Tensor]:
        with mixed_precision(self.device, self.precision):
            return self.task.losses(inputs, self.device)

    def update(self, step: int, losses: dict[str, float]) -> None:
        factor = lr_factor(step, self.task.steps, self.settings)
        self.optimiser.step(factor)
        row = {"rate": self.settings.rate * factor, **losses}
        # A stored state may have had the columns in another order.
        self.history = {name: self.history.get(name, []) for name in row}
        for name, value in row.items():
            self.history[name].append(value)

    def _diverged(self, what: str, step: int, parts: Sequence[PartLosses]) -> RcnnError:
        images = list(dict.fromkeys(image for part in parts for image in part.images))
        section = type(self.settings).__name__.lower()
        wider = " or try --precision fp32" if self.precision != "fp32" else ""
        return RcnnError(
            f"The {what} is not finite at step {step + 1:,}, on {some_of(images, NAMED)}. "
            "Any checkpoint is from before that, and is kept. "
            f"Check those images' labels, lower {section}.rate{wider}."
        )

    def statistics(self) -> dict[str, Tensor]:
        """Return a copy of the running statistics of the batch norms that are training."""
        return {
            f"{prefix}.{name}": buffer.clone()
            for prefix, module in self.task.network.named_modules()
            if module.training and isinstance(module, nn.BatchNorm2d)
            for name, buffer in module.named_buffers()
        }

    def state(self, statistics: dict[str, Tensor]) -> State:
        tensors = {f"weights/{name}": value for name, value in (statistics | self.weights).items()}
        tensors |= {f"optimiser/{name}": value for name, value in self.optimiser.state().items()}
        arrays = {name: value.detach().cpu().numpy() for name, value in tensors.items()}
        return arrays | {f"history/{name}": np.array(row) for name, row in self.history.items()}

    def restore(self, state: State) -> int:
        """Load a checkpoint's state, and return the number of steps that are already done."""
        saved: dict[str, dict[str, Tensor]] = {"weights": {}, "optimiser": {}, "history": {}}
        for key, array in state.items():
            kind, _, name = key.partition("/")
            saved[kind][name] = torch.from_numpy(array)
        self.task.network.load_state_dict(saved["weights"], strict=False)
        self.optimiser.restore(saved["optimiser"])
        self.history = {name: row.tolist() for name, row in saved["history"].items()}
        return len(self.history.get("rate", []))

    def recent_losses(self) -> str:
        span = math.ceil(self.task.steps / NOTES)
        losses = ((name, row[-span:]) for name, row in self.history.items() if name != "rate")
        return "losses: " + ", ".join(f"{name} {np.mean(row):.3f}" for name, row in losses)

    def log(self) -> dict[str, list[float]]:
        spans = np.array_split(np.arange(self.task.steps), min(self.task.steps, LOG_ROWS))
        rows = {name: np.array(row) for name, row in self.history.items()}
        means = {name: [float(row[span].mean()) for span in spans] for name, row in rows.items()}
        return {"step": [int(span[-1]) + 1 for span in spans], **means}
