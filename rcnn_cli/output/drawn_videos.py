"""The videos that `predict --draw` saves."""

import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from rcnn.data.files import SIGNATURE
from rcnn.errors import RcnnError
from rcnn.files import commit, scratch_file

CODEC = cv2.VideoWriter.fourcc(*"mp4v")  # OpenCV's wheels have no encoder for H.264.
PADDING = struct.pack(">I4s", 8 + len(SIGNATURE), b"free")  # Players skip a box of this kind.


@contextmanager
def writing(path: Path, rate: float) -> Iterator[Callable[[Image.Image], None]]:
    """Yield a function that adds a frame. The file appears once it is whole."""
    writer, written = cv2.VideoWriter(), 0
    with scratch_file(path.parent.absolute(), ".mp4") as scratch:

        def add(picture: Image.Image) -> None:
            nonlocal written
            if not (
                written or writer.open(str(scratch), cv2.CAP_FFMPEG, CODEC, rate, picture.size)
            ):
                raise RcnnError(
                    f"Cannot write {path}: MPEG-4 takes no frames of {picture.width}×"
                    f"{picture.height} at {rate:.3g} a second. Use --csv in place of --draw."
                )
            writer.write(cv2.cvtColor(np.asarray(picture), cv2.COLOR_RGB2BGR))
            written += 1

        try:
            yield add
        finally:
            writer.release()
        # The writer reports no failure, so the file has to show that it is whole.
        if cv2.VideoCapture(str(scratch), cv2.CAP_FFMPEG).get(cv2.CAP_PROP_FRAME_COUNT) < written:
            raise RcnnError(f"Cannot write {path}. Check that its disk has room.")
        with open(scratch, "ab") as file:
            file.write(PADDING + SIGNATURE)
        commit(scratch, path)
