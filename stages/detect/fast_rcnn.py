"""Scoring regions by Fast R-CNN."""

from pathlib import Path

from rcnn.data.sample import Sample
from rcnn.inference.fast_rcnn import open_head
from stages.cache.store import arrays_bytes
from stages.detect.steps import FastRCNNScores
from stages.engine.context import Context
from stages.engine.records import Worker


def worker(step: FastRCNNScores, context: Context) -> Worker:
    (layers,) = step.head
    network = open_head(Path(context.slot(layers).path), step.settings, context.hardware)
    maps_of = step.maps.reader(context)

    def work(sample: Sample) -> bytes:
        given = None if step.runs_rpn else step.proposals.read(context, sample)
        return arrays_bytes(network.score(maps_of(sample), given)._asdict())

    return work
