"""Forecasting a stage's cost from a brief trial."""

import time
from collections.abc import Callable
from typing import NamedTuple

FEW = 4  # For so few images, a trial would be a large part of the job.


class Cost(NamedTuple):
    """The time and disk space that some work is expected to take."""

    seconds: float = 0
    bytes: float = 0

    def times(self, factor: float) -> "Cost":
        return Cost(self.seconds * factor, self.bytes * factor)


def timed[Result](function: Callable[[], Result]) -> tuple[float, Result]:
    """Call a function twice, and return the seconds and the result of the second call.

    The first call compiles and allocates.
    """
    function()
    started = time.perf_counter()
    result = function()
    return time.perf_counter() - started, result
