"""The hardware that a job runs on, which never enters a cache key."""

from dataclasses import dataclass, field
from typing import Self

from rcnn.errors import RcnnError
from rcnn.runtime.parallel import usable_cores

PRECISIONS = ("auto", "fp32", "bf16", "fp16")


@dataclass(frozen=True)
class Hardware:
    """The device, precision and number of worker threads that the user has asked for."""

    device: str = "auto"
    precision: str = "auto"
    workers: int = field(default_factory=usable_cores)
    together: bool = False  # If set, all the workers share one input, for the lowest latency.
    runtime: str = ""  # "onnx" or "torch", in place of the variable RCNN_RUNTIME

    def __post_init__(self) -> None:
        if self.precision not in PRECISIONS or self.workers < 1:
            choices = ", ".join(PRECISIONS)
            raise RcnnError(f"Give 1 or more workers, and a precision from: {choices}.")

    @classmethod
    def for_a_program(cls, device: str, precision: str, workers: int | None) -> Self:
        """Take the Python interface's arguments. Its caller waits for each image."""
        return cls(device, precision, workers or usable_cores(), together=True)
