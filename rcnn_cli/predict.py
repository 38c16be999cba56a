"""`rcnn predict`: a trained model on any photos."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from rcnn.dataset.files import IMAGE_SUFFIXES
from rcnn.errors import RcnnError
from rcnn.hardware import Hardware
from rcnn.parallel import one_core_each, thread_map
from rcnn.settings import THRESHOLD
from rcnn_cli import drawings
from rcnn_cli.options import hardware_options
from rcnn_cli.tables import table
from rcnn_cli.terminal import Terminal


@click.command()
@click.argument("model", type=Path)
@click.argument("photos", metavar="IMAGE_OR_FOLDER...", type=Path, nargs=-1, required=True)
@click.option("--draw", type=Path, metavar="DIR", help="Save copies with the boxes painted on.")
@click.option(
    "--threshold",
    type=click.FloatRange(0, 1),
    default=THRESHOLD,
    help=f"The least probability to show. [default: {THRESHOLD}]",
)
@hardware_options
@click.pass_obj
def predict(
    terminal: Terminal,
    model: Path,
    photos: Sequence[Path],
    draw: Path | None,
    threshold: float,
    device: str,
    precision: str,
    workers: int,
    as_json: bool,
) -> None:
    """Find objects in photos with a run's model/ folder."""
    paths = _find_photos(photos)
    targets = {}
    if draw:
        _refuse_datasets(draw.resolve(), {path.parent.resolve() for path in paths})
        targets = dict(
            zip(paths, drawings.drawing_paths((p.stem for p in paths), draw), strict=True)
        )

    from rcnn.model import load_model

    stored = load_model(model)  # a wrong path is refused before the wait for torch

    from rcnn.detector import Detector
    from rcnn.drawing import draw_boxes
    from rcnn.images import read_image

    detector = Detector(stored, Hardware(device, precision, workers, together=len(paths) == 1))
    if draw:
        drawings.make_folder(draw)

    near_misses: dict[str, str] = {}

    def work(path: Path) -> dict[str, Any] | RcnnError:
        try:
            image = read_image(path)
        except RcnnError as error:
            return error
        every = detector(image, 0)
        shown = (every.scores >= threshold).sum()
        boxes, scores, names = every.boxes[:shown], every.scores[:shown], every.names[:shown]
        if every.names and not names:
            near_misses[str(path)] = f"{every.names[0]} {every.scores[0]:.2f}"
        if draw:
            captions = [f"{name} {score:.2f}" for name, score in zip(names, scores, strict=True)]
            drawings.save_drawing(draw_boxes(image, boxes, names, captions), targets[path])
        return {
            "image": str(path),
            "boxes": boxes.tolist(),
            "scores": scores.tolist(),
            "names": names,
        }

    found, faults = [], []
    with one_core_each(), terminal.progress("predict", len(paths)) as advance:
        for result in thread_map(work, paths, workers):
            if isinstance(result, RcnnError):
                faults.append(str(result))
            else:
                found.append(result)
            advance()
    click.echo(
        json.dumps(found)
        if as_json
        else "\n".join(_listed(f, near_misses.get(f["image"])) for f in found)
    )
    if draw and found:
        terminal.say(f"The pictures are in {draw}.")
    if faults:
        raise RcnnError("\n".join(faults))


def _refuse_datasets(draw: Path, sources: set[Path]) -> None:
    shared = {draw, *draw.parents} & {up for source in sources for up in (source, source.parent)}
    in_dataset = any((folder / "Annotations").is_dir() for folder in shared)
    if draw in sources or in_dataset or any(draw.glob("*.xml")):
        raise RcnnError(f"{draw} is among the photos or their labels. Choose another --draw.")


def _listed(found: dict[str, Any], near_miss: str | None) -> str:
    if near_miss:
        return f"{found['image']}: nothing above --threshold; the best is {near_miss}"
    if not found["names"]:
        return f"{found['image']}: nothing found"
    objects = zip(found["names"], found["scores"], found["boxes"], strict=True)
    rows = [[name, score, *(f"{edge:.0f}" for edge in box)] for name, score, box in objects]
    return f"{found['image']}\n{table(['class', 'score', 'x1', 'y1', 'x2', 'y2'], rows)}"


def _find_photos(given: Sequence[Path]) -> list[Path]:
    """Files as named, and the images anywhere under folders, but for hidden ones and our own."""
    photos = []
    for path in given:
        if path.is_dir():
            inside = [
                file
                for file in sorted(path.rglob("*"))
                if file.suffix[1:].lower() in IMAGE_SUFFIXES
                and not any(part.startswith(".") for part in file.relative_to(path).parts)
                and file.is_file()
                and not drawings.is_drawing(file)
            ]
            if not inside:
                raise RcnnError(f"There are no images in {path} ({' '.join(IMAGE_SUFFIXES)}).")
            photos += inside
        elif path.exists():
            photos.append(path)
        else:
            raise RcnnError(f"There is no file or folder {path}. Check the path.")
    return list(dict.fromkeys(photos))
