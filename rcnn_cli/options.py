"""The options that commands share, and the run that they describe."""

import re
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import wraps
from typing import Any

import click

from rcnn.runtime.hardware import PRECISIONS
from rcnn.runtime.parallel import usable_cores
from rcnn.settings.guide import TUNE_FIRST
from rcnn.settings.recipes import DEFAULT_RECIPE, RECIPES, absolute
from rcnn_cli.output.terminal import Terminal
from stages.engine.config import DEFAULT_CACHE, Config
from stages.request import DEFAULT_OUT, Request

DEMO_OUT = "data/demo"
SHARDED = "propose", "extract", "detect"
READ_ONLY = "status", "check"  # A shard's script may give these its own options.
# The \b keeps click from rewrapping the list.
SETTINGS_HELP = (
    "\b\nThe settings to tune first, by --set KEY=VALUE. docs/settings.md has them all.\n"
    + "\n".join(f"  {key:<20}{advice}" for key, advice in TUNE_FIRST.items())
)


def _together(*options: Callable[..., Any]) -> Callable[..., Any]:
    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _shard(text: str) -> tuple[int, int]:
    """Parse I/N. I may count from 0 or from 1, because shard N is shard 0."""
    found = re.fullmatch(r"([0-9]+)/([0-9]+)", text)
    if not found or not 0 < int(found[2]) >= int(found[1]):
        raise ValueError(f"give I/N, with I at most N, as in 3/8, not {text!r}.")
    return int(found[1]), int(found[2])


json_option = click.option(
    "--json",
    is_flag=True,
    expose_value=False,
    callback=lambda context, _, value: setattr(context.obj, "as_json", value),
    help="Print JSON alone on standard output.",
)
hardware_options = _together(
    click.option(
        "--device",
        default="auto",
        help="cpu, cuda, mps, or several: cuda:0,cuda:2. [default: the best]",
    ),
    click.option(
        "--precision",
        type=click.Choice(PRECISIONS),
        default="auto",
        help="The backbone's arithmetic. [default: the device's quickest]",
    ),
    click.option(
        "--workers",
        type=click.IntRange(1),
        default=usable_cores,
        metavar="N",
        help="Threads. [default: one per core]",
    ),
    json_option,
)

_run_options = _together(
    click.option(
        "--voc",
        "--data",
        "voc",
        metavar="DIR",
        multiple=True,
        help="The dataset: a VOC, YOLO or COCO folder, or a YOLO .yaml. "
        "Further ones add training images.",
    ),
    click.option("--out", metavar="DIR", help=f"The run directory. [default: {DEFAULT_OUT}]"),
    click.option("--cache", metavar="DIR", help=f"The cache. [default: {DEFAULT_CACHE}]"),
    click.option(
        "--recipe",
        metavar="NAME|FILE",
        help=f"The settings to start from: a TOML file, or {', '.join(RECIPES)}. "
        f"[default: {DEFAULT_RECIPE}]",
    ),
    click.option(
        "--set", "assignments", metavar="KEY=VALUE", multiple=True, help="Change one setting."
    ),
    click.option("--train-split", metavar="LIST", help="The images to train on."),
    click.option("--test-split", metavar="LIST", help="The images to score on."),
    click.option("--reset", is_flag=True, help="Forget earlier --set options."),
    click.option("--skip-bad", is_flag=True, help="Leave out faulty images instead of stopping."),
    click.option("--scheduler", metavar="ADDRESS", help="Run the per-image stages on Dask."),
    click.option("--shard", type=_shard, metavar="I/N", help="Do one of N shares of the images."),
    # The Makefile passes this, so that the demo stands in where there is no run to continue.
    click.option("--or-demo", is_flag=True, hidden=True),
    hardware_options,
)


@dataclass
class Options(Request):
    """The values of the options that every command on a run takes."""

    or_demo: bool = False

    def __post_init__(self) -> None:
        if self.wants_demo and not self.out and Config.of(absolute(DEMO_OUT)).voc:
            self.out = DEMO_OUT

    @property
    def wants_demo(self) -> bool:
        """Tell whether --or-demo applies: no dataset is named and there is no run to continue."""
        return self.or_demo and not self.voc and not Config.of(self.folder).voc


def run_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the shared options, and call it as `command(options, terminal, **its_own)`."""

    @wraps(command)
    def gathered(terminal: Terminal, **given: Any) -> None:
        options = Options(**{each.name: given.pop(each.name) for each in fields(Options)})
        if options.shard and click.get_current_context().info_name not in SHARDED + READ_ONLY:
            raise click.UsageError(f"--shard is for {', '.join(SHARDED)} alone.")
        command(options, terminal, **given)

    return _run_options(click.pass_obj(gathered))
