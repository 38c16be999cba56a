"""The base of the networks that only ever run forwards, from tensors to tensors."""

from typing import Any

import torch
from torch import nn

from rcnn.runtime.tracing import Tensors


class Frozen(nn.Module):
    """A module that is built from weights files, and that torch and ONNX Runtime can both run."""

    title: str  # for messages
    stored: tuple[nn.Module, ...]  # For each file, this is the module whose state it holds.
    facts: dict[str, Any]  # Callers need these without torch, so they are in JSON's types.
    parts: tuple["Frozen", ...] = ()  # It calls these, which have graphs of their own, by `apart`.
    dtype = torch.float32

    def example(self) -> Tensors:
        """Return inputs to trace with. No side that can vary may be under 4."""
        raise NotImplementedError

    def trial(self) -> Tensors | None:
        """Return inputs of another size, on which a graph of others' layers is to be checked."""
        return None

    def prepare_for_torch(self, dtype: torch.dtype) -> None:
        """Do what makes the layers quick in torch, in that precision if they can bear it."""

    def prepare_for_tracing(self, int8: bool) -> None:
        """With `int8`, have the graph multiply in 8-bit integers wherever that stays accurate."""
