"""`rcnn check`: what a dataset holds, and every problem in it."""

import sys
from pathlib import Path

import click

from rcnn.data.sample import Sample
from rcnn.errors import RcnnError
from rcnn.runtime.parallel import thread_map
from rcnn.settings.recipes import absolute
from rcnn_cli.options import Options, run_options
from rcnn_cli.output import drawings, tables
from rcnn_cli.output.terminal import Terminal
from stages.console import shown
from stages.data.checked import CheckedData
from stages.data.notes import report
from stages.data.selection import Selection
from stages.engine.config import Config
from stages.running import keep_out_of

NAMED_FILES = 20  # for each note of `check`; its JSON names them all


@click.command()
@click.option("--draw", metavar="DIR", help="Save each image with its labels as they are read.")
@run_options
def check(options: Options, terminal: Terminal, draw: str | None) -> None:
    """Describe a dataset, and list every problem in it."""
    # Another dataset is checked as it is, not with the splits and settings of the default run.
    config = options.config(Config() if options.voc and not options.out else None)
    run = options.run(config, terminal)
    if draw:
        keep_out_of(run.datasets, draw=absolute(draw))
    everything = [sample for dataset in run.datasets for sample in dataset.images]
    try:
        selection, problems = run.select(), []
    except RcnnError as error:  # The rest of the report is still worth having.
        selection, problems = Selection("all", "none", everything, []), [str(error)]
    data = run.check(selection, everything, problems)
    found = report(data, run.settings.data, sys.maxsize if terminal.as_json else NAMED_FILES)
    terminal.show(tables.check_text(found))
    terminal.show_json(found)
    if draw:
        _draw_labels(data, absolute(draw), terminal, options.workers)
    data.raise_for_problems()
    terminal.say("No problems found.")


def _draw_labels(data: CheckedData, folder: Path, terminal: Terminal, workers: int) -> None:
    import numpy as np

    from rcnn.evaluation.result_files import escaped
    from rcnn.inference.drawing import draw_boxes

    def work(job: tuple[Sample, Path]) -> None:
        sample, path = job
        names = [data.renamed.get(name, name) for name in sample.names]
        flagged = zip(names, sample.difficult, strict=True)
        captions = [f"{name} (difficult)" if difficult else name for name, difficult in flagged]
        crowds = [data.renamed.get(name, name) for name in sample.labels.crowd_names]
        captions += [f"{name} (crowd)" for name in crowds]
        boxes = np.vstack([sample.boxes, sample.labels.crowds])
        drawings.save_drawing(draw_boxes(sample.read(), boxes, names + crowds, captions), path)

    samples = list(data.survey.valid)
    drawings.make_folder(folder)
    paths = drawings.drawing_paths((escaped(sample.id) for sample in samples), folder)
    with terminal.progress("draw", len(samples)) as advance:
        for _ in thread_map(work, zip(samples, paths, strict=True), workers):
            advance()
    terminal.say(f"The pictures are in {shown(folder)}.")
