"""How every per-pixel loop is compiled: without the GIL, and once per installation."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function) -> Function:
    # These flags let sums and minima use vector instructions; infinities keep their meaning.
    flags = {"reassoc", "contract", "nsz", "nnan"}
    jit = numba.njit(nogil=True, cache=True, error_model="numpy", fastmath=flags)
    return cast(Function, jit(function))
