"""Reading a video's frames one by one."""

import math
import os
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import cv2

from rcnn.arrays import Pixels
from rcnn.errors import RcnnError

USUAL_RATE = 25.0  # This stands in where a file states no frames a second.
SLACK = 0.5  # A sound track may outlast the pictures by this many seconds. An AVI's count is exact.
MOST_FAILURES = 1000  # After so many unreadable frames in a row, the rest is given up.

# FFmpeg reads this as it starts. It would otherwise print a line for each damaged block.
os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_ERROR)  # Its warnings repeat our errors.


class Timed(NamedTuple):
    pixels: Pixels  # upright, as a player shows them
    number: int  # from 0
    seconds: float


class Video:
    """A video file, with the number of frames and the rate that its header states."""

    def __init__(self, path: Path) -> None:
        self.path, capture = path, _opened(path)
        rate, frames = map(capture.get, (cv2.CAP_PROP_FPS, cv2.CAP_PROP_FRAME_COUNT))
        self.rate = rate if 0 < rate < math.inf else USUAL_RATE
        self.length = int(frames) if 0 < frames < 2**31 else 0

    def frames(self, every: int = 1) -> Iterator[Timed]:
        """Yield the first frame and each `every`th after it. Raise at the end if any is damaged."""
        capture, last, seconds, gaps = _opened(self.path), -1, 0.0, list[str]()
        for number in count():
            if not capture.grab():
                if number >= min(self.length, last + MOST_FAILURES):
                    break
                continue
            if number > last + 1:
                gaps.append(_place(last, seconds))
            last, seconds = number, capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
            if number % every == 0:
                yield Timed(cv2.cvtColor(capture.retrieve()[1], cv2.COLOR_BGR2RGB), number, seconds)

        if last < 0:
            raise RcnnError(f"Cannot read any frame of {self.path}. Replace or convert it.")
        faults = [f"some frames are unreadable after {gaps[0]}"] if gaps else []
        slack = 0.5 / self.rate if self.path.suffix.lower() == ".avi" else SLACK
        if last + 1 < self.length and seconds + 1 / self.rate + slack < self.length / self.rate:
            faults.append(
                f"it states {self.length:,} frames, but stopped at {_place(last, seconds)}. "
                "If frames were lost before that, the later numbers and times may be too low"
            )
        if faults:
            raise RcnnError(f"{self.path} seems damaged: {', and '.join(faults)}.")


def _place(number: int, seconds: float) -> str:
    return f"frame {number:,} ({seconds:.2f} s)" if number >= 0 else "the start"


def _opened(path: Path) -> Any:
    """The path is made absolute, or FFmpeg would take one such as "10:30.mp4" for an address."""
    capture = cv2.VideoCapture(os.path.abspath(path), cv2.CAP_FFMPEG)
    if not capture.isOpened():
        raise RcnnError(
            f"Cannot read the video {path}. It is damaged, or was cut off before its index was "
            "written, or has a rare codec. Repair or convert it."
        )
    return capture
