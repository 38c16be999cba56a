"""The kinds of array that the library passes around. docs/python.md has the conventions."""

import sys
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]

type Boxes = NDArray[np.float32]
"""Boxes are (N, 4) as (x1, y1, x2, y2) in 0-based, continuous pixels, so width is x2 - x1."""

type Pixels = NDArray[np.uint8]
"""An image's pixels are (H, W, 3) in RGB order, from 0 to 255."""

Values = TypeVar("Values", bound=Any)
"""This is a numpy array or a torch tensor, so that box geometry is written once for both."""


def library_of(values: Any) -> Any:
    """Return numpy for an array and torch for a tensor, without ever importing torch."""
    return np if isinstance(values, np.ndarray) else sys.modules["torch"]


def constant(numbers: Any, like: Values) -> Values:  # noqa: UP047
    """Return `numbers` with the type, dtype and device of `like`."""
    library = library_of(like)
    # Only `torch.tensor` takes the symbolic sizes of a trace, but it would copy a tensor.
    make = (
        library.tensor
        if library is not np and isinstance(numbers, list | tuple)
        else library.asarray
    )
    return make(numbers, dtype=like.dtype, device=like.device)


def as_type(values: Values, name: str) -> Values:  # noqa: UP047
    """Return the values in the number type of that name, such as "float64"."""
    library = library_of(values)
    return library.asarray(values, dtype=getattr(library, name))
