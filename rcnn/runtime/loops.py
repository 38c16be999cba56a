"""Loops over arrays or tensors, which stay loops in an ONNX graph. Arrays need no torch."""

from collections.abc import Callable
from typing import Any

from rcnn.arrays import Values, library_of
from rcnn.runtime.tracing import DOMAIN, Kind, is_tracing, node


def for_each(
    function: Callable[[Values], tuple[Any, ...]], table: Values, axis: int = 0
) -> tuple[Values, ...]:
    """Call `function` on each row of a table that has some, and join each of its results."""
    if not is_tracing():
        join = library_of(table).concatenate
        return tuple(join(each, axis) for each in zip(*map(function, table), strict=True))
    (row,) = node(f"{DOMAIN}::Row", [table], [Kind(table.dtype, table.shape[1:])])
    parts = function(row)
    return node(f"{DOMAIN}::Join", [row, *parts], [Kind.of(p, axis) for p in parts], axis=axis)


def over_spans(
    function: Callable[[slice], tuple[Any, ...]], starts: Values, stops: Values
) -> tuple[Values, ...]:
    """Call `function` on the slice from each of the `starts` to its stop, and join the results."""
    spans = library_of(starts).stack([starts, stops], 1)
    return for_each(lambda span: function(slice(*span.tolist())), spans)


def in_batches(
    function: Callable[[Values], tuple[Any, ...]], rows: Values, size: int
) -> tuple[Values, ...]:
    """Call `function` on up to `size` rows at a time, and at least once."""
    starts = library_of(rows).arange(0, max(rows.shape[0], 1), size)
    return over_spans(lambda span: function(rows[span]), starts, starts + size)
