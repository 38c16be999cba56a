"""What a module can do while it is traced into an ONNX graph. Importing this loads no torch.

A loop or a call leaves a marker node in the trace, which `splicing` then replaces.
"""

import sys
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from torch import Tensor

DOMAIN = "rcnn"  # of the marker nodes
FIXED_SIDE = 3  # An example's side of up to this length is the same in every input.

type Tensors = tuple[Tensor, ...]


class Kind(NamedTuple):
    """What is known of a tensor in a graph. A side of None depends on the input."""

    dtype: Any
    shape: Sequence[int | None]

    @classmethod
    def of(cls, values: Any, unknown_axis: int | None = None) -> "Kind":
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


def apart(method: Callable[..., Tensors], *inputs: Any, counted: int | None = None) -> Tensors:
    """Call a module's method, and have it traced by itself, once for all its calls.

    Most layers cannot be traced on a tensor whose size was computed in the same graph. The method
    must therefore read no tensors but its inputs and its module's weights.

    `counted` is any axis of the first input whose length depends on what the network finds. A trial
    run may find too little to trace with, so zeros of a sufficient length stand in for that input.
    """
    if tracing.results is not None:
        number = list(tracing.results).index(method)
        return node(f"{DOMAIN}::Call", inputs, tracing.results[method], number=number)
    outputs = method(*inputs)
    if tracing.calls is not None:
        first, *others = inputs
        if counted is not None:
            first = first.new_zeros(
                [FIXED_SIDE + 2 if n == counted else side for n, side in enumerate(first.shape)]
            )
        tracing.calls.setdefault(method, (first, *others))
    return outputs


def node(
    operator: str, inputs: Sequence[Any], kinds: Sequence[Kind], **attributes: Any
) -> tuple[Any, ...]:
    """Add an ONNX node that torch has no operation for, with outputs of those kinds."""
    torch = sys.modules["torch"]
    shapes = [[2 if side is None else side for side in each.shape] for each in kinds]
    outputs = torch.onnx.ops.symbolic_multi_out(
        operator, inputs, attributes, dtypes=[each.dtype for each in kinds], shapes=shapes
    )
    unknown = ([n for n, side in enumerate(each.shape) if side is None] for each in kinds)
    pairs, forget = zip(outputs, unknown, strict=True), torch.ops.rcnn.with_unknown_sides
    return tuple(forget(each, axes) if axes else each for each, axes in pairs)
