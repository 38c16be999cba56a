"""Muon (Jordan et al., 2024), which needs far fewer steps than Adam on these small networks.

It makes each matrix's momentum orthogonal, so that rare directions learn as fast as common ones.
Torch's own takes no convolutions, and iterates on the whole matrix in bf16, which many CPUs lack.
"""

import math
from typing import Any

import torch
from torch import Tensor

from rcnn.runtime.parallel import Map

MIN_SIDE = 24  # Narrower matrices, such as the outputs', are left to AdamW.
COEFFICIENTS, ITERATIONS = (3.4445, -4.775, 2.0315), 5
# Muon is stable at a higher rate than AdamW, and needs more weight decay to keep from overfitting.
RATE_FACTOR, DECAY_FACTOR = 4, 10
ADAM_SIZE = 0.2  # Updates are scaled to this root mean square, which is typical of AdamW's.


def suits_muon(parameter: Tensor) -> bool:
    return parameter.ndim > 1 and min(parameter.flatten(1).shape) >= MIN_SIDE


def orthogonalised(matrix: Tensor) -> Tensor:
    """Bring the singular values near 1 by Newton-Schulz iterations on the small Gram matrix."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    (a, b, c), matrix = COEFFICIENTS, matrix / (matrix.norm() + 1e-7)
    gram, product = matrix @ matrix.T, None
    for iteration in range(ITERATIONS):
        factor = torch.addmm(gram, gram, gram, beta=b, alpha=c)
        factor.diagonal().add_(a)
        product = factor if product is None else factor @ product
        if iteration < ITERATIONS - 1:
            gram = factor @ gram @ factor
    assert product is not None
    return product @ matrix


class MuonWithAdamW(torch.optim.AdamW):
    """Muon for the groups that are marked `orthogonal`, and AdamW for the others."""

    each: Map = map  # An executor's `map` updates matrices side by side.

    def step(self, closure: Any = None) -> Any:
        groups = (group for group in self.param_groups if group["orthogonal"])
        pairs = [(p, group) for group in groups for p in group["params"] if p.grad is not None]
        pairs.sort(key=lambda pair: -pair[0].numel())
        for parameter, _ in pairs:
            if not self.state[parameter]:
                self.state[parameter]["momentum"] = torch.zeros_like(parameter)
        list(self.each(lambda pair: self._update(*pair), pairs))
        return super().step(closure)

    @torch.no_grad()
    def _update(self, parameter: Tensor, group: dict[str, Any]) -> None:
        gradient, parameter.grad = parameter.grad, None  # AdamW then passes it over.
        assert gradient is not None
        beta, rate = group["betas"][0], RATE_FACTOR * group["lr"]
        momentum = self.state[parameter]["momentum"].lerp_(gradient, 1 - beta)
        update = orthogonalised(gradient.lerp(momentum, beta).flatten(1))
        size = ADAM_SIZE * math.sqrt(max(update.shape))
        parameter.mul_(1 - rate * DECAY_FACTOR * group["weight_decay"])
        parameter.sub_(update.view(parameter.shape), alpha=rate * size)
