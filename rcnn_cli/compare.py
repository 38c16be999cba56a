"""`rcnn compare`: finished runs side by side."""

import json
from pathlib import Path

import click

from rcnn.errors import RcnnError
from rcnn_cli import tables
from rcnn_cli.config import FILE, Config
from rcnn_cli.guards import insist_detects
from rcnn_cli.options import json_option, run_of
from rcnn_cli.recipe import absolute
from rcnn_cli.terminal import Terminal
from stages.changes import as_typed


@click.command()
@click.argument("folders", metavar="RUN...", nargs=-1, required=True)
@json_option
@click.pass_obj
def compare(terminal: Terminal, folders: tuple[str, ...], as_json: bool) -> None:
    """Set finished runs side by side, and tell whether each differs from the first beyond noise."""
    from stages.comparison import finished

    standings, described = [], []
    for folder in map(absolute, folders):
        if not (folder / FILE).is_file() or not (config := Config.of(folder)).voc:
            raise RcnnError(
                f"There is no run in {folder}. Give folders that were an --out. "
                "To compare values of a setting within one run, use `rcnn sweep`."
            )
        is_own_choice = config.train_split or config.test_split
        if len(config.voc) == 1 and not is_own_choice and (folder / "splits").is_dir():
            # The seeded split as it was scored, which new images may have changed since.
            config.train_split = str(folder / "splits" / "train.txt")
            config.test_split = str(folder / "splits" / "val.txt")
        run = run_of(config, folder, terminal)
        insist_detects(run, "compare")
        standing, settings = finished(run)
        standings.append(standing)
        described.append(
            {
                "dataset": " and ".join(Path(voc).name for voc in config.voc),
                "train split": f"{run.selection.train_split} ({len(run.data.train):,})",
                "test split": f"{run.selection.test_split} ({len(run.data.test):,})",
                "recipe": run.recipe,
                **{key: as_typed(value) for key, value in settings.items()},
            }
        )
    keys = dict.fromkeys(key for each in described for key in each)
    differing = [key for key in keys if len({each[key] for each in described if key in each}) > 1]
    rows = [
        {"run": folder, "settings": {key: each.get(key) for key in differing}}
        | standing.against(standings[0])
        for folder, each, standing in zip(folders, described, standings, strict=True)
    ]
    terminal.show(tables.comparison_text(rows), as_json)
    if as_json:
        click.echo(json.dumps(rows))
