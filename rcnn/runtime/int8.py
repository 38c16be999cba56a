"""A ViT's products in 8-bit integers, which a CPU multiplies about twice as fast as floats.

Weights are scaled for each output channel, and inputs for each call. So no calibration data is
needed, and as images go through one by one, no image's features depend on another's.
"""

from typing import Any

import torch
from timm.layers import Attention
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


def quicken(network: nn.Module) -> None:
    """Make each plain attention an `Int8Attention`, and approximate each GELU, in place."""
    for parent in list(network.modules()):
        for name, layer in parent.named_children():
            if type(layer) is Attention and _has_only_projections(layer):
                setattr(parent, name, Int8Attention(layer))
            elif isinstance(layer, nn.GELU):
                layer.approximate = "tanh"


class Int8Linear(nn.Module):
    """A layer that is quantised in a graph alone. The runtime rounds the weights just once."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.weight, self.bias = layer.weight, layer.bias

    def forward(self, values: Tensor) -> Tensor:
        if not is_tracing():
            return nn.functional.linear(values, self.weight, self.bias)
        return _product(values, *_rounded_columns(self.weight.T), self.bias)


class Int8Attention(nn.Module):
    """In a graph, it matches queries with keys in integers, head by head so as to stay in cache.

    The softmax's outputs stay floats, since most are too small for a byte.
    """

    def __init__(self, layer: Attention) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, tokens: Tensor, **masks: Any) -> Tensor:
        """Take one image's (1, T, C) tokens. The backbones mask nothing."""
        if not is_tracing():
            return self.layer(tokens, **masks)
        layer, width, size = self.layer, self.layer.attn_dim, self.layer.head_dim
        joined = layer.qkv(tokens).squeeze(0)
        keys = joined.narrow(1, width, width).T
        # A softmax ignores what all the keys share, so no levels are spent on that.
        keys = (keys - keys.mean(1, keepdim=True)).reshape(layer.num_heads, size, -1)
        whole, steps = _rounded_columns(keys)
        steps, mixed = steps * layer.scale, []
        for head in range(layer.num_heads):
            queries, values = (joined.narrow(1, at + head * size, size) for at in (0, 2 * width))
            mixed.append(_product(queries, whole[head], steps[head]).softmax(1) @ values)
        return layer.proj(torch.cat(mixed, 1)[None])


def _has_only_projections(layer: Attention) -> bool:
    return all(name.startswith(("qkv.", "proj.")) for name, _ in layer.named_parameters())


def _rounded_columns(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """Return (..., K, N) matrices in integers, and the (..., N) steps of their columns."""
    steps = matrices.abs().amax(-2) / WEIGHT_LEVELS + 1e-12
    return (matrices / steps.unsqueeze(-2)).round().to(torch.int8), steps


def _product(values: Tensor, whole: Tensor, steps: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.onnx.ops.symbolic(
        "com.microsoft::DynamicQuantizeMatMul",
        [values, whole, steps, None, bias],
        dtype=values.dtype,
        shape=(*values.shape[:-1], steps.shape[0]),
    )
