"""`rcnn split`: two halves of a split in which every class is as even as can be."""

import shlex
from statistics import median

import click

from rcnn.data.dataset import open_dataset
from rcnn.errors import RcnnError
from rcnn.files import write_text
from rcnn.settings.recipes import absolute
from rcnn_cli.options import json_option
from rcnn_cli.output.terminal import Terminal
from stages.console import shown
from stages.request import named_split
from stages.running import keep_out_of


@click.command()
@click.option("--voc", "--data", "voc", required=True, metavar="DIR", help="The dataset.")
@click.option(
    "--split", "name", default="val", metavar="LIST", show_default=True, help="What to halve."
)
@click.option(
    "--to", default="data/splits", metavar="DIR", show_default=True, help="Where the lists go."
)
@click.option("--seed", type=click.IntRange(0), default=0, metavar="N", help="The random seed.")
@json_option
@click.pass_obj
def split(terminal: Terminal, voc: str, name: str, to: str, seed: int) -> None:
    """Halve a split into val1.txt and val2.txt, with every class balanced."""
    from rcnn.data.balance import balanced_halves, imbalances

    dataset, folder = open_dataset(absolute(voc)), absolute(to)
    keep_out_of([dataset], to=folder)
    members = dataset.split(named_split(name))
    samples = sorted((s for s in members if not s.blacklisted), key=lambda sample: sample.id)
    labels = [sample.labels for sample in samples]
    if len(labels) < 2 or not any(each.names for each in labels):
        raise RcnnError(f"{name!r} needs two images and a labelled object. Choose another --split.")
    in_first = balanced_halves(labels, seed)
    halves = {
        folder / f"val{number}.txt": [s.id for s, own in zip(samples, side, strict=True) if own]
        for number, side in ((1, in_first), (2, ~in_first))
    }
    texts = {path: "".join(f"{each}\n" for each in ids) for path, ids in halves.items()}
    for path, text in texts.items():
        if path.exists() and path.read_bytes() != text.encode():
            raise RcnnError(f"{path} holds another split. Remove it, or choose another --to.")
    for path, text in texts.items():
        write_text(path, text)

    by_class = imbalances(labels, in_first)
    worst = max(by_class, key=by_class.__getitem__)
    found = {path.stem: {"list": str(path), "images": len(ids)} for path, ids in halves.items()}
    maximum, middle = by_class[worst], median(by_class.values())
    lines = [f"{shown(path)}: {len(ids):,} images" for path, ids in halves.items()]
    if blacklisted := len(members) - len(samples):
        lines.append(f"Blacklisted images, left out: {blacklisted:,}.")
    lines.append(f"Relative imbalance: maximum {maximum:.1%}, median {middle:.1%}.")
    terminal.show("\n".join(lines))
    first, second = (shlex.quote(shown(path)) for path in halves)
    terminal.say(f"The least balanced class is {worst!r}.")
    terminal.say(f"To use the halves: --train-split {first} --test-split {second}")
    terminal.show_json(found | {"maximum": maximum, "median": middle, "imbalance": by_class})
