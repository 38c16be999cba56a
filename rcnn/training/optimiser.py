"""SGD, AdamW or Muon, with per-layer rates, a schedule, gradient clipping and loss scaling."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn

from rcnn.runtime.parallel import Map
from rcnn.settings.learning import Learning
from rcnn.training.muon import MuonWithAdamW, suits_muon

DROP = 0.1  # The step schedule multiplies the learning rate by this at each drop.
MIN_LOSS_SCALE = 1  # A gradient that overflows at this scale is not the scaling's fault.


def lr_factor(step: int, steps: int, settings: Learning) -> float:
    """Return the factor on the base learning rate at a step, counted from 0.

    It is a linear warm-up times either a step schedule or a cosine.
    """
    warmup = min(1.0, (step + 1) / max(settings.warmup * steps, 1))
    if settings.drop_after:
        return warmup * DROP ** (step // max(round(settings.drop_after * steps), 1))
    return warmup * (1 + math.cos(math.pi * step / steps)) / 2


class Optimiser:
    """A torch optimiser with gradient clipping and fp16 loss scaling.

    Pretrained parameters and biases each have a factor on the learning rate. Every one-dimensional
    parameter counts as a bias, and has no weight decay.
    """

    def __init__(
        self,
        parameters: Sequence[nn.Parameter],
        pretrained: Iterable[nn.Parameter],
        settings: Learning,
        scale_loss: bool,
    ) -> None:
        self.parameters, self._settings = parameters, settings
        pretrained_set, kinds = set(pretrained), defaultdict(list)
        for parameter in parameters:
            is_pretrained = parameter in pretrained_set
            orthogonal = (
                settings.optimiser == "muon" and not is_pretrained and suits_muon(parameter)
            )
            kinds[is_pretrained, parameter.ndim == 1, orthogonal].append(parameter)
        groups = []
        for (is_pretrained, is_bias, orthogonal), members in kinds.items():
            factor = settings.pretrained_factor if is_pretrained else 1
            factor *= settings.bias_factor if is_bias else 1
            weight_decay = 0 if is_bias else settings.decay
            options = {"factor": factor, "weight_decay": weight_decay, "orthogonal": orthogonal}
            groups.append({"params": members, **options})
        self._torch: torch.optim.Optimizer
        if settings.optimiser == "sgd":
            self._torch = torch.optim.SGD(groups, momentum=settings.momentum, fused=True)
            # With zeroed buffers, the first step is computed like every later or resumed one.
            for parameter in parameters:
                self._torch.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        else:
            self._torch = MuonWithAdamW(groups, betas=(settings.momentum, 0.99), fused=True)
        self.scaler = torch.amp.GradScaler(parameters[0].device.type, enabled=scale_loss)

    def use_threads(self, each: Map) -> None:
        """Share Muon's work out by an executor's `map`, which changes no result."""
        if isinstance(self._torch, MuonWithAdamW):
            self._torch.each = each

    def set_gradients(self, gradients: Iterable[Tensor | None]) -> bool:
        """Unscale, clip and hold the gradients for `step`, and return whether they are finite."""
        for parameter, gradient in zip(self.parameters, gradients, strict=True):
            if gradient is not None and gradient.stride() != parameter.stride():
                # Fused updates need the gradient in the parameter's memory layout.
                gradient = torch.empty_like(parameter).copy_(gradient)
            parameter.grad = gradient
        self.scaler.unscale_(self._torch)
        norm = nn.utils.get_total_norm([p.grad for p in self.parameters if p.grad is not None])
        if 0 < self._settings.clip < norm:
            nn.utils.clip_grads_with_norm_(self.parameters, self._settings.clip, norm)
        return bool(norm.isfinite())

    def lower_loss_scale(self) -> bool:
        """Drop overflowed gradients and halve the loss scale. Return False if it cannot fall."""
        if (scale := self.scaler.get_scale()) <= MIN_LOSS_SCALE:  # It is 1 without scaling.
            return False
        self.scaler.update(scale / 2)
        self._torch.zero_grad()
        return True

    def step(self, share: float) -> None:
        """Update the weights, with every learning rate multiplied by the schedule's `share`."""
        for group in self._torch.param_groups:
            group["lr"] = self._settings.rate * group["factor"] * share
        self.scaler.step(self._torch)
        self.scaler.update()
        self._torch.zero_grad()

    def state(self) -> dict[str, Tensor]:
        """Return the optimiser's buffers and the loss scale, as flat tensors for a checkpoint."""
        state = {
            f"{number} {name}": value
            for number, values in self._torch.state_dict()["state"].items()
            for name, value in values.items()
        }
        if self.scaler.is_enabled():
            scaler = self.scaler.state_dict()
            state["scaler"] = torch.tensor([scaler["scale"], scaler["_growth_tracker"]])
        return state

    def restore(self, state: dict[str, Tensor]) -> None:
        """Load the tensors that `state` returned."""
        if (scaler := state.pop("scaler", None)) is not None and self.scaler.is_enabled():
            saved = {"scale": float(scaler[0]), "_growth_tracker": int(scaler[1])}
            self.scaler.load_state_dict(self.scaler.state_dict() | saved)
        members = [p for group in self._torch.param_groups for p in group["params"]]
        for key, value in state.items():
            number, name = key.split()
            parameter = members[int(number)]
            # Fused updates assume that a buffer has its parameter's memory layout.
            place = torch.empty_like(parameter) if value.ndim else parameter.new_empty(())
            self._torch.state[parameter][name] = place.copy_(value)
