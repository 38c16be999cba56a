"""`rcnn download`: the official PASCAL VOC datasets."""

import shlex

import click

from rcnn.settings.recipes import absolute
from rcnn_cli.output.terminal import Terminal
from stages.console import shown


@click.command()
@click.argument("release", type=click.Choice(["voc2007", "voc2012"]))
@click.option("--to", default="data", metavar="DIR", show_default=True, help="Where it goes.")
@click.option("--mirror", metavar="URL", help="A server that has the same files under URL.")
@click.pass_obj
def download(terminal: Terminal, release: str, to: str, mirror: str | None) -> None:
    """Fetch and unpack an official PASCAL VOC dataset."""
    from rcnn.data.download import archives, fetch, unpack

    folder, wanted = absolute(to), archives(release, mirror)
    for archive in wanted:
        terminal.say(f"Fetching {archive.url}")
        unpack(fetch(archive, folder, terminal.progress), folder)
    voc = shlex.quote(shown(folder / wanted[0].folder))
    terminal.say(f"Done. To train on it: rcnn all --voc {voc}")
