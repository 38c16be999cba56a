"""`rcnn units`: what single units of the network respond to."""

import re

import click

from rcnn_cli.guards import require_detector
from rcnn_cli.options import Options, run_options
from rcnn_cli.output import drawings
from rcnn_cli.output.terminal import Terminal
from stages.console import shown
from stages.data.subsets import spread
from stages.pipeline import Pipeline
from stages.running import repairing, working

DEFAULT_UNITS = 6


def _needed(pipeline: Pipeline) -> tuple[str, str]:
    """Name the stages that must be up to date before the proposals' features can be read."""
    names = [stage.name for stage in require_detector(pipeline.run, "units").stages]
    return "propose", "extract" if "extract" in names else "train"


@click.command()
@click.argument("chosen", metavar="[CHANNEL | Y,X,CHANNEL]...", nargs=-1)
@click.option("--layer", type=click.Choice(["pool5", "pool4"]), default="pool5", show_default=True)
@click.option(
    "--top",
    type=click.IntRange(1, 256),
    default=16,
    metavar="N",
    help="Regions to show. [default: 16]",
)
@click.option("--images", type=click.IntRange(1), metavar="N", help="Search only N test images.")
@run_options
@repairing
def units(
    options: Options,
    terminal: Terminal,
    chosen: tuple[str, ...],
    layer: str,
    top: int,
    images: int | None,
) -> None:
    """Show the test regions that activate some units most.

    A channel alone means its central cell. By default, six evenly spaced channels are shown.
    """
    for text in chosen:
        if not re.fullmatch(r"([0-9]+,[0-9]+,)?[0-9]+", text):
            raise click.UsageError(
                f"A unit is CHANNEL or Y,X,CHANNEL, counted from 0, not {text!r}."
            )
    with working(options, terminal, lambda own: own.prepare(*_needed(own))) as pipeline:
        for outcome in pipeline.bring_up_to_date(*_needed(pipeline)):
            terminal.say(outcome.line())

        from rcnn.evaluation.diagnosis.units import Unit
        from stages.units import layer_of

        run = pipeline.run
        parts, settings = require_detector(run, "units"), run.settings.resolved(run.detail)
        source = layer_of(run.context, parts, settings, layer)
        numbers = [list(map(int, text.split(","))) for text in chosen]
        numbers = numbers or [[source.channels * n // DEFAULT_UNITS] for n in range(DEFAULT_UNITS)]
        wanted = list(dict.fromkeys(Unit(*([source.grid // 2] * 2 + n)[-3:]) for n in numbers))
        samples = spread(run.data.test, images) if images else run.data.test
        if not source.is_cached:
            terminal.say(
                f"{layer} is not cached, so the network runs again. --images N shortens that."
            )
        found = source.search(wanted, samples, top)

        drawings.make_folder(folder := run.out / "units")
        paths = drawings.drawing_paths((f"{layer}-{y}-{x}-{c}" for y, x, c in wanted), folder)
        listed = []
        for unit, regions, path in zip(wanted, found, paths, strict=True):
            if regions:
                drawings.save_drawing(source.picture(unit, regions, samples), path)
            name = ",".join(map(str, unit))
            terminal.show(f"{name}: {shown(path) if regions else 'never active'}")
            best = [
                {"image": samples[r.image].id, "box": r.box, "activation": r.activation}
                for r in regions
            ]
            picture = str(path) if regions else None
            listed.append(unit._asdict() | {"picture": picture, "regions": best})
    terminal.show_json(listed)
