"""Loops and calls that a module can both run in torch and keep in an ONNX graph.

While a module is traced, each of them leaves a marker node, which `splicing` then replaces.
"""

import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

DOMAIN = "rcnn"  # of the marker nodes

Tensors = tuple[Tensor, ...]


class Kind(NamedTuple):
    """What is known of a tensor in a graph. A side of None depends on the input."""

    dtype: torch.dtype
    shape: Sequence[int | None]

    @classmethod
    def of(cls, values: Tensor, unknown_axis: int | None = None) -> "Kind":
        sides = enumerate(values.shape)
        return cls(
            values.dtype, [s if type(s) is int and n != unknown_axis else None for n, s in sides]
        )


class Tracing(threading.local):
    """The state of this thread's export. Torch's own flag is shared by all threads."""

    calls: dict[Callable[..., Tensors], Tensors] | None = None  # These are noted in a trial run.
    results: dict[Callable[..., Tensors], list[Kind]] | None = None  # These are set in a trace.


tracing = Tracing()


def is_tracing() -> bool:
    return tracing.results is not None


def for_each(function: Callable[[Tensor], Tensors], table: Tensor, axis: int = 0) -> Tensors:
    """Call `function` on each row of a table that has some, and join each of its results."""
    if not is_tracing():
        return tuple(torch.cat(each, axis) for each in zip(*map(function, table), strict=True))
    (row,) = node(f"{DOMAIN}::Row", [table], [Kind(table.dtype, table.shape[1:])])
    parts = function(row)
    return node(f"{DOMAIN}::Join", [row, *parts], [Kind.of(p, axis) for p in parts], axis=axis)


def in_batches(function: Callable[[Tensor], Tensors], rows: Tensor, size: int) -> Tensors:
    """Call `function` on up to `size` rows at a time, and at least once."""

    def batch(span: Tensor) -> Tensors:
        start, stop = span.tolist()
        return function(rows[start:stop])

    starts = torch.arange(0, torch.sym_max(rows.shape[0], 1), size)
    return for_each(batch, torch.stack([starts, starts + size], 1))


def apart(method: Callable[..., Tensors], *inputs: Tensor) -> Tensors:
    """Call a module's method, and have it traced by itself.

    Most layers cannot be traced on a tensor whose size was computed in the same graph. The method
    must therefore read no tensors but its inputs and its module's weights.
    """
    if tracing.results is not None:
        number = list(tracing.results).index(method)
        return node(f"{DOMAIN}::Call", inputs, tracing.results[method], number=number)
    outputs = method(*inputs)
    if tracing.calls is not None:
        tracing.calls.setdefault(method, inputs)
    return outputs


def node(
    operator: str, inputs: Sequence[Tensor | None], kinds: Sequence[Kind], **attributes: Any
) -> Tensors:
    """Add an ONNX node that torch has no operation for, with outputs of those kinds."""
    shapes = [[2 if side is None else side for side in each.shape] for each in kinds]
    outputs = torch.onnx.ops.symbolic_multi_out(
        operator, inputs, attributes, dtypes=[each.dtype for each in kinds], shapes=shapes
    )
    unknown = ([n for n, side in enumerate(each.shape) if side is None] for each in kinds)
    pairs = zip(outputs, unknown, strict=True)
    return tuple(_with_unknown_sides(each, axes) if axes else each for each, axes in pairs)


@torch.library.custom_op(f"{DOMAIN}::with_unknown_sides", mutates_args=())
def _with_unknown_sides(values: Tensor, axes: list[int]) -> Tensor:
    return values.clone()


@_with_unknown_sides.register_fake
def _(values: Tensor, axes: list[int]) -> Tensor:
    unknown = torch.library.get_ctx().new_dynamic_size
    return values.new_empty([unknown() if n in axes else s for n, s in enumerate(values.shape)])
