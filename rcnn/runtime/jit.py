"""How every per-pixel loop is compiled: without the GIL, and once per installation."""

from collections.abc import Callable
from functools import partial
from typing import Any, cast

import numba


def compiled[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function with numba on its first call, and cache the result on disk if possible."""
    # These flags let sums and minima use vector instructions; infinities keep their meaning.
    flags = {"reassoc", "contract", "nsz", "nnan"}
    jit = partial(numba.njit, function, nogil=True, error_model="numpy", fastmath=flags)
    try:
        return cast(Function, jit(cache=True))
    except RuntimeError:  # numba found no writable folder, so each process compiles anew.
        return cast(Function, jit(cache=False))
