"""Computing a step's gradient from its parts, on this process's threads or across ranks."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor, distributed, nn
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel
from torch.overrides import TorchFunctionMode

from rcnn.runtime.parallel import Map

Losses = dict[str, Tensor]
Gradients = Sequence[Tensor | None]


class Part(NamedTuple):
    """A share of a step's batch whose gradient is computed separately."""

    images: list[str]  # names, for messages
    inputs: Any
    weight: float  # This scales its loss. Over all the ranks, a step's weights add up to 1.


class PartLosses(NamedTuple):
    """The losses of a finished part, as plain floats."""

    images: list[str]
    weight: float
    losses: dict[str, float]

    @classmethod
    def of(cls, part: Part, losses: Losses) -> "PartLosses":
        values = torch.stack([*losses.values()]).tolist()
        return cls(part.images, part.weight, dict(zip(losses, values, strict=True)))


class Rank(NamedTuple):
    """A process's place in distributed training: `number` is its rank, `among` the world size."""

    number: int = 0
    world_size: int = 1

    @classmethod
    def current(cls) -> "Rank":
        """Return this process's rank, which is 0 of 1 outside distributed training."""
        if not distributed.is_available() or not distributed.is_initialized():
            return cls()
        return cls(distributed.get_rank(), distributed.get_world_size())

    def share_of(self, count: int) -> slice:
        """Return this rank's slice of `count` items. Rounding up gives rank 0 at least one item."""
        return slice(*(-(-count * n // self.world_size) for n in (self.number, self.number + 1)))


class Objective(nn.Module):
    """A network and its losses as one module, which `DistributedDataParallel` can wrap."""

    def __init__(
        self, network: nn.Module, losses: Callable[[Any], Losses], scale: Callable[[Tensor], Tensor]
    ) -> None:
        super().__init__()
        self.network, self._losses, self._scale = network, losses, scale

    def forward(self, inputs: Any, weight: float) -> tuple[Tensor, Losses]:
        """Return the weighted, loss-scaled total to differentiate, and the detached losses."""
        losses = self._losses(inputs)
        total = self._scale(torch.stack([*losses.values()]).sum() * weight)
        return total, {name: loss.detach() for name, loss in losses.items()}


class OnThreads:
    """Gradient accumulation over a step's parts within one process."""

    def __init__(self, objective: Objective, parameters: Sequence[Tensor], each: Map) -> None:
        """Take an executor's `map` as `each`, or the built-in one to stay on the calling thread."""
        self._objective, self._parameters, self._map = objective, parameters, each

    def __call__(self, parts: Sequence[Part]) -> tuple[list[PartLosses], Gradients]:
        """Return each part's losses and the summed gradients, with None for unused parameters."""

        def differentiate(part: Part) -> tuple[PartLosses, Gradients]:
            total, losses = self._objective(part.inputs, part.weight)
            gradients = torch.autograd.grad(total, self._parameters, allow_unused=True)
            return PartLosses.of(part, losses), gradients

        results, totals = [], list[Tensor | None]([None] * len(self._parameters))
        for result, gradients in self._map(differentiate, parts):
            results.append(result)
            totals = list(map(_summed, totals, gradients))
        return results, totals


def _summed(total: Tensor | None, gradient: Tensor | None) -> Tensor | None:
    if total is None or gradient is None:
        return gradient if total is None else total
    return total.add_(gradient)


class AcrossRanks:
    """Gradient accumulation over the parts of all the ranks, by `DistributedDataParallel`.

    Every rank gets the losses and gradients that one process would compute from all the parts.
    """

    def __init__(self, objective: Objective, parameters: Sequence[Tensor]) -> None:
        self._parameters, self._ranks = parameters, Rank.current().world_size
        self._objective = DistributedDataParallel(objective, find_unused_parameters=True)
        norms = (each for each in objective.modules() if isinstance(each, nn.BatchNorm2d))
        self._mode = _WholeBatchNorm if any(norm.training for norm in norms) else nullcontext

    def __call__(self, parts: Sequence[Part]) -> tuple[list[PartLosses], Gradients]:
        results = []
        for part in parts:
            with nullcontext() if part is parts[-1] else self._objective.no_sync():
                with self._mode():
                    # DistributedDataParallel takes the ranks' mean, and we want their sum.
                    total, losses = self._objective(part.inputs, part.weight * self._ranks)
                total.backward()
            results.append(PartLosses.of(part, losses))
        distributed.all_gather_object(gathered := [results] * self._ranks, results)
        return [part for each in gathered for part in each], [p.grad for p in self._parameters]


class _WholeBatchNorm(TorchFunctionMode):
    """A mode in which training batch norms take their statistics from all the ranks' inputs.

    Torch's `SyncBatchNorm` does not run on a CPU, and would drop the activations that timm's batch
    norms carry.
    """

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not functional.batch_norm or not kwargs["training"]:
            return func(*args, **kwargs or {})
        given, running_mean, running_variance = args
        values = given.float().movedim(1, -1)
        count = _SumOverRanks.apply(values.new_tensor([values[..., 0].numel()]))
        mean = _SumOverRanks.apply(values.sum((0, 1, 2))) / count
        variance = _SumOverRanks.apply((values - mean).square().sum((0, 1, 2))) / count
        with torch.no_grad():
            running_mean.lerp_(mean, kwargs["momentum"])
            running_variance.lerp_(variance * count / (count - 1), kwargs["momentum"])
        gain = kwargs["weight"] * (variance + kwargs["eps"]).rsqrt()
        return ((values - mean) * gain + kwargs["bias"]).movedim(-1, 1).to(given.dtype)


class _SumOverRanks(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        distributed.all_reduce(total := values.contiguous().clone())
        return total

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Tensor:
        return _SumOverRanks.apply(*gradients)
