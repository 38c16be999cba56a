"""`rcnn sweep`: a grid of settings, run through the cache."""

import csv
import io
import math
import re
from collections import defaultdict
from itertools import count, product
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from rcnn.errors import RcnnError
from rcnn.evaluation.caveats import COCO_LABELS, basis
from rcnn.files import write_text
from rcnn.settings.recipes import parse_assignments
from rcnn_cli.guards import require_detector
from rcnn_cli.options import Options, run_options
from rcnn_cli.output import tables
from rcnn_cli.output.terminal import Terminal
from stages.cache.store import DamagedFile
from stages.console import shown
from stages.engine.config import Config
from stages.executors.dispatch import is_under_torchrun
from stages.pipeline import Pipeline
from stages.plan import plan
from stages.running import repairing, working

if TYPE_CHECKING:
    from stages.comparison import RunScore

MAX_POINTS = 1000


@click.command()
@click.argument("axes", metavar="KEY=V1,V2...", nargs=-1, required=True)
@run_options
@repairing
def sweep(options: Options, terminal: Terminal, axes: tuple[str, ...]) -> None:
    """Score every combination of some settings' values. Shared stages run once.

    Put a value that holds commas in brackets: pooling.grids=[3],[6,3,2,1]. The run keeps its own
    settings and model.
    """
    grid = read_grid(axes)
    points = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
    configs = [_config_at(point, options.config()) for point in points]
    in_force = {key for config in configs for key in plan(config.settings()).in_force.flat()}
    if idle := [key for key in grid if key not in in_force or key.startswith("report.")]:
        raise RcnnError(f"With these settings {idle[0]} cannot change mAP. Sweep another.")

    def check_points(own: Pipeline) -> None:
        require_detector(own.run, "sweep")
        if not own.run.data.names_in(own.run.data.test):
            raise RcnnError("The test split has no labelled objects. Choose another --test-split.")
        for config in configs:
            require_detector(run := own.run.with_settings(config.settings()), "sweep")
            Pipeline(run).check("evaluate")
            run.context.release()

    with working(options, terminal, check_points) as own:
        scored, faults = [], []
        for number, (point, config) in enumerate(zip(points, configs, strict=True), 1):
            terminal.say(f"\n{number} of {len(points)}: {_label(point)}")
            try:
                scored.append((point, _score(Pipeline(own.run.with_settings(config.settings())))))
            except RcnnError as error:  # A point that diverges should not cost the others.
                # Other ranks would be out of step, and `repairing` deals with a damaged file.
                if is_under_torchrun() or isinstance(error, DamagedFile):
                    raise
                faults.append(f"{_label(point)}: {error}")
                terminal.say(str(error))
        if not scored:
            raise RcnnError("\n".join(faults))
        rows = [{"settings": point} | each.against(scored[0][1]) for point, each in scored]
        table, plot = _save(rows, own.run.out / "sweeps")
        terminal.show(tables.sweep_text(rows))
        terminal.say(f"The table is in {shown(table)} and the plot in {shown(plot)}.")
    terminal.show_json({"points": rows, "csv": str(table), "plot": str(plot)})
    if faults:
        raise RcnnError("\n".join(faults))


def _score(pipeline: Pipeline) -> "RunScore":
    from stages.comparison import score_run

    pipeline.weigh("evaluate")
    ran = [outcome.stage for _, outcome in pipeline.compute("evaluate") if outcome.computed]
    results = pipeline.run.plan.results
    assert results
    found = score_run(pipeline.run, results.read(pipeline.context))
    score = f"mAP {100 * found.metrics['map']:.1f} ({basis(found.metrics)})"
    pipeline.run.console.say(f"{score}; ran {', '.join(ran) or 'nothing'}")
    return found


def read_grid(axes: tuple[str, ...]) -> dict[str, list[str]]:
    """Parse KEY=V1,V2 arguments into each setting's distinct values, which stay text."""
    grid = {}
    for axis in axes:
        key, equals, listed = (part.strip() for part in axis.partition("="))
        found = re.findall(r"\s*\[([^]]*)\]|([^,]+)", listed)
        values = [(bracketed or plain).strip() for bracketed, plain in found]
        if not equals or not values or key in grid:
            raise click.UsageError(f"Give each setting once, as in svm.c=0.001,0.01, not {axis!r}.")
        grid[key] = list(dict.fromkeys(values))
    if math.prod(map(len, grid.values())) > MAX_POINTS:
        raise RcnnError(f"That grid has over {MAX_POINTS:,} points, the limit. Give fewer values.")
    return grid


def _config_at(point: dict[str, str], config: Config) -> Config:
    config.set |= parse_assignments(f"{key}={value}" for key, value in point.items())
    return config


def _label(point: dict[str, str]) -> str:
    return " ".join(f"{key}={value}" for key, value in point.items())


def _save(rows: list[dict[str, Any]], folder: Path) -> tuple[Path, Path]:
    """Write the CSV table and the plot under the first free number, and return their paths."""
    from rcnn.evaluation.report import plots

    first, *others = keys = list(rows[0]["settings"])
    number = next(n for n in count(1) if not any(folder.glob(f"{n}-*")))
    table, plot = (folder / f"{number}-{first}.{suffix}" for suffix in ("csv", "svg"))

    classes = sorted({name for row in rows for name in row["ap"]})
    writer = csv.writer(text := io.StringIO())
    columns = "map", "low", "high", "difference", "beyond noise"
    writer.writerow(
        [
            *keys,
            *columns,
            *(f"AP {name}" for name in classes),
            *(f"coco {key}" for key in COCO_LABELS),
        ]
    )
    lines: dict[str, dict[str, Any]] = defaultdict(dict)
    for row in rows:
        point, figures = row["settings"], (row["map"], *row["interval"])
        cells = [*map(_as_cell, point.values()), *figures, row["difference"], row["beyond_noise"]]
        writer.writerow([*cells, *map(row["ap"].get, classes), *row["coco"].values()])
        lines[_label({key: point[key] for key in others})][point[first]] = figures
    # Without the byte order mark, Excel garbles the class names.
    write_text(table, "\N{BYTE ORDER MARK}" + text.getvalue())
    write_text(plot, plots.sweep(first, lines))
    return table, plot


def _as_cell(value: str) -> str:
    """Quote a value that a spreadsheet would otherwise run as a formula."""
    is_formula = re.match(r"[-=+@]", value) and not re.fullmatch(r"[-+][0-9.e-]+", value)
    return f"'{value}" if is_formula else value
