"""Tuning glibc's allocator and Python's collector, whose defaults cost time and memory."""

import atexit
import ctypes
import gc
import platform
import sys

TOP_PAD, MMAP_THRESHOLD = -2, -3  # from malloc.h
LIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def tune_garbage_collector() -> None:
    """Make garbage collection rare for the rest of a command.

    Importing torch makes a million objects that are never garbage, and searching them over and over
    would take longer than a detection.
    """
    gc.set_threshold(50_000)
    atexit.register(_skip_last_collection)


def _skip_last_collection() -> None:
    if "triton" not in sys.modules:  # Its bindings would print a list of leaks.
        gc.freeze()


def keep_freed_memory() -> None:
    """Make glibc keep freed memory for reuse.

    Each batch's maps would otherwise go back to the kernel, and faulting them in again costs a
    tenth of the time.
    """
    if LIBC:
        LIBC.mallopt(TOP_PAD, 64 << 20)
        LIBC.mallopt(MMAP_THRESHOLD, 32 << 20)


def return_freed_memory() -> None:
    """Give freed memory back to the kernel, since one thread cannot reuse another thread's heap."""
    if LIBC:
        LIBC.mallopt(TOP_PAD, 1 << 20)
    trim_heaps()


def trim_heaps() -> None:
    """Give back the memory that is free now, and go on keeping what is freed later."""
    if LIBC:
        LIBC.malloc_trim(0)
