"""Tuning glibc's allocator, which otherwise costs a network time and the next stage memory."""

import ctypes
import platform

TOP_PAD, MMAP_THRESHOLD = -2, -3  # from malloc.h
LIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def keep_freed_memory() -> None:
    """Each batch's maps would go back to the kernel, and faulting them in again costs a tenth."""
    if LIBC:
        LIBC.mallopt(TOP_PAD, 64 << 20)
        LIBC.mallopt(MMAP_THRESHOLD, 32 << 20)


def return_freed_memory() -> None:
    """Every thread has a heap of its own, whose leavings no other can use."""
    if LIBC:
        LIBC.mallopt(TOP_PAD, 1 << 20)
        LIBC.malloc_trim(0)
