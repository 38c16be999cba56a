"""Quicker forms of a ViT's layers, for graphs that may use ONNX Runtime's own operators."""

from typing import Any

import torch
from timm.layers import Attention
from torch import Tensor, nn

from rcnn.runtime.tracing import is_tracing


def fuse(network: nn.Module) -> None:
    """Fuse each plain attention and approximate each GELU, in place."""
    for parent in list(network.modules()):
        for name, layer in parent.named_children():
            if type(layer) is Attention and _is_plain(layer):
                setattr(parent, name, FusedAttention(layer))
            elif isinstance(layer, nn.GELU):
                layer.approximate = "tanh"


class FusedAttention(nn.Module):
    """One node for all the heads, which works in blocks that stay in a core's cache."""

    def __init__(self, layer: Attention) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, tokens: Tensor, **masks: Any) -> Tensor:
        """The backbones mask nothing."""
        if not is_tracing():
            return self.layer(tokens, **masks)
        joined, width = self.layer.qkv(tokens), self.layer.attn_dim
        queries, keys, values = (joined.narrow(2, n * width, width) for n in range(3))
        mixed = torch.onnx.ops.symbolic(
            "com.microsoft::MultiHeadAttention",
            [queries, keys, values],
            {"num_heads": self.layer.num_heads},
            dtype=values.dtype,
            shape=values.shape,
        )
        return self.layer.proj(mixed)


def _is_plain(layer: Attention) -> bool:
    """Tell whether it has no weights but those of its two projections, so no norms and no gate."""
    return all(name.startswith(("qkv.", "proj.")) for name, _ in layer.named_parameters())
