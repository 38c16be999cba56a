"""Taking photos and videos through a model, with reading, the network and writing side by side."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing, nullcontext, suppress
from itertools import chain
from math import ceil
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from rcnn.arrays import Pixels
from rcnn.data.files import is_video
from rcnn.data.frames import Frame, frames_in, map_frames
from rcnn.data.video import Video
from rcnn.errors import RcnnError
from rcnn.runtime.hardware import Hardware
from rcnn.runtime.parallel import single_threaded_blas
from rcnn_cli.output import drawn_videos
from rcnn_cli.output.drawings import save_drawing
from rcnn_cli.output.predictions import Findings
from stages.console import Console


class Done(NamedTuple):
    path: Path
    found: dict[str, Any]  # as --json prints it
    near_miss: str
    drawn_frame: Image.Image | None


def predict_all(
    find: Callable[[Pixels], Findings],
    paths: Sequence[Path],
    every: int,
    targets: Mapping[str, Mapping[Path, Path]],
    report: Callable[[dict[str, Any], str], None],
    hardware: Hardware,
    console: Console,
) -> RcnnError | None:
    """Report each picture in order, and return an error if any could not be done.

    `targets` says, for the options "draw" and "masks", where each file's picture goes.
    """

    def work(frame: Frame, pixels: Pixels) -> Done:
        assert frame.path
        (boxes, scores, names), pictures, near_miss = find(pixels)
        found: dict[str, Any] = {"image": str(frame.path)}
        objects = {"boxes": boxes.tolist(), "scores": scores.tolist(), "names": names}
        if frame.seconds is not None:
            found |= {"frame": frame.number, "time": round(frame.seconds, 3)}
            drawn = pictures["draw"]() if targets else None
            return Done(frame.path, found | objects, near_miss, drawn)
        for option, places in targets.items():
            save_drawing(pictures[option](), places[frame.path])
        mask = {"mask": str(targets["masks"][frame.path])} if "masks" in targets else {}
        return Done(frame.path, found | objects | mask, near_miss, None)

    faults: list[str] = []
    frames = chain.from_iterable(frames_in(path, every) for path in paths)
    results = map_frames(work, frames, 0 if hardware.together else hardware.workers, faults)
    total = sum(_length(path, every) for path in paths)
    with (
        single_threaded_blas("numpy"),
        console.progress("predict", total) as advance,
        ExitStack() as video,
        closing(results),
    ):
        try:
            path = None
            for done in results:
                if done.path != path:
                    video.close()
                    add_frame = video.enter_context(
                        _video_writer(path := done.path, every, targets)
                    )
                add_frame(done.drawn_frame)
                report(done.found, done.near_miss)
                advance()
        except KeyboardInterrupt:  # This leaves the files whole.
            faults.append("Interrupted. The results hold only what was done until then.")
    return RcnnError("\n".join(faults)) if faults else None


def _video_writer(path: Path, every: int, targets: Mapping[str, Mapping[Path, Path]]) -> Any:
    """The drawn video lasts as long as its source, however many frames are left out."""
    if not (targets and is_video(path)):
        return nullcontext(lambda _: None)
    return drawn_videos.writing(targets["draw"][path], Video(path).rate / every)


def _length(path: Path, every: int) -> int:
    with suppress(RcnnError):  # An unreadable video is reported when its turn comes.
        return ceil(Video(path).length / every) if is_video(path) else 1
    return 0
