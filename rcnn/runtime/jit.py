"""How every per-pixel loop is compiled: without the GIL, and once per installation."""

from collections.abc import Callable
from functools import cache, partial, wraps
from typing import Any, cast


def compiled[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function with numba on its first call, and cache the result on disk if possible."""
    import numba

    # These flags let sums and minima use vector instructions; infinities keep their meaning.
    flags = {"reassoc", "contract", "nsz", "nnan"}
    jit = partial(numba.njit, function, nogil=True, error_model="numpy", fastmath=flags)
    try:
        return cast(Function, jit(cache=True))
    except RuntimeError:  # numba found no writable folder, so each process compiles anew.
        return cast(Function, jit(cache=False))


def compiled_on_demand[Function: Callable[..., Any]](function: Function) -> Function:
    """Wait with numba's import too, which would slow `predict`. Compiled code cannot call this."""
    kernel = cache(partial(compiled, function))
    return cast(Function, wraps(function)(lambda *arguments: kernel()(*arguments)))
