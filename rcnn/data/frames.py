"""Photos, videos, folders and pictures in memory, as one stream of frames."""

from collections.abc import Callable, Generator, Iterable, Iterator
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from rcnn.arrays import Pixels
from rcnn.data.decoding import pixels_of, read_image
from rcnn.data.files import is_video
from rcnn.data.photos import Photos
from rcnn.data.video import Video
from rcnn.errors import RcnnError
from rcnn.ops.images import checked_pixels
from rcnn.runtime.parallel import read_ahead, thread_map

type Picture = Pixels | Image.Image | str | PathLike[str]


class Frame(NamedTuple):
    """A picture that may not be decoded yet, and where it comes from."""

    read: Callable[[], Pixels]
    path: Path | None = None
    number: int | None = None  # in its video, from 0
    seconds: float | None = None

    @classmethod
    def of(cls, picture: Picture) -> "Frame":
        if isinstance(picture, Image.Image):
            return cls(partial(np.asarray, checked_pixels(pixels_of(picture))))
        if not isinstance(picture, str | PathLike):  # A camera may fill its array again.
            return cls(partial(np.asarray, checked_pixels(picture).copy()))
        if is_video(path := Path(picture)) or path.is_dir():
            raise RcnnError(f"{path} is not one image. `stream` takes videos and folders.")
        return cls(partial(read_image, path.absolute()), path)


def frames_of(source: Any, every: int = 1) -> Iterator[Frame | RcnnError]:
    """Yield a source's frames, and an error in the place of any file that cannot be read."""
    if isinstance(source, str | PathLike):
        try:
            for path in Photos([Path(source)]).paths:
                yield from frames_in(path, every)
        except RcnnError as error:
            yield error
    elif isinstance(source, Iterable) and getattr(source, "ndim", 4) > 3:
        for each in source:
            yield from frames_of(each, every)
    else:
        yield Frame.of(source)


def frames_in(file: Path, every: int = 1) -> Iterator[Frame | RcnnError]:
    """Yield a photo, or each `every`th frame of a video, which a thread of its own decodes."""
    if not is_video(file):
        yield Frame.of(file)
        return
    try:
        for pixels, number, seconds in read_ahead(Video(file).frames(every)):
            yield Frame(partial(np.asarray, pixels), file, number, seconds)
    except RcnnError as error:
        yield error


def map_frames[Result](
    function: Callable[[Frame, Pixels], Result],
    frames: Iterable[Frame | RcnnError],
    workers: int,
    faults: list[str],
) -> Generator[Result, None, None]:
    """Yield `function` of each frame in order, and add to `faults` for each that cannot be read.

    With no `workers`, it is called on this thread.
    """

    def work(frame: Frame | RcnnError) -> Result | RcnnError:
        if isinstance(frame, RcnnError):
            return frame
        try:
            pixels = frame.read()
        except RcnnError as error:
            return error
        return function(frame, pixels)

    for result in thread_map(work, frames, workers, ahead=2) if workers else map(work, frames):
        if isinstance(result, RcnnError):
            faults.append(str(result))
        else:
            yield result
