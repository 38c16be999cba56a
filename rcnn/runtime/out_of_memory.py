"""Recognising that a device has run out of memory, which each kind reports in its own way."""

from collections.abc import Iterator
from contextlib import contextmanager

from rcnn.errors import RcnnError

# MPS raises a plain RuntimeError. The second message is for one tensor that is too large.
MESSAGES = "out of memory", "Invalid buffer size"


def is_out_of_memory(error: RuntimeError) -> bool:
    return type(error).__name__ == "OutOfMemoryError" or any(m in str(error) for m in MESSAGES)


@contextmanager
def explaining_out_of_memory(message: str) -> Iterator[None]:
    """Turn a device's out-of-memory error into an `RcnnError` with this message."""
    try:
        yield
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise RcnnError(message) from error
        raise
