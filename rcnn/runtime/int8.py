"""Linear layers in 8-bit integers, which a CPU multiplies at least twice as fast as floats.

Weights are scaled for each output channel, and inputs for each call. So no calibration data is
needed, and as images go through one by one, no image's features depend on another's.
"""

import torch
from torch import Tensor, nn

from rcnn.runtime.tracing import is_tracing

# Processors without VNNI add pairs of products in 16 bits, which full bytes would overflow.
WEIGHT_LEVELS = 63


def quantise(network: nn.Module) -> None:
    """Replace every `nn.Linear` in the network with an `Int8Linear`, in place."""
    for parent in list(network.modules()):
        for name, layer in parent.named_children():
            if type(layer) is nn.Linear:
                setattr(parent, name, Int8Linear(layer))


class Int8Linear(nn.Module):
    """A layer that is quantised in a graph alone. The runtime rounds the weights just once."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.weight, self.bias = layer.weight, layer.bias

    def forward(self, values: Tensor) -> Tensor:
        if not is_tracing():
            return nn.functional.linear(values, self.weight, self.bias)
        steps = self.weight.abs().amax(1) / WEIGHT_LEVELS + 1e-12
        whole = (self.weight.T / steps).round().to(torch.int8)
        return torch.onnx.ops.symbolic(
            "com.microsoft::DynamicQuantizeMatMul",
            [values, whole, steps, None, self.bias],
            dtype=values.dtype,
            shape=(*values.shape[:-1], len(steps)),
        )
