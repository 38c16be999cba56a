"""Scoring regions by Fast R-CNN."""

from rcnn.data.sample import Sample
from rcnn.inference.fast_rcnn import frozen_network
from stages.cache.store import arrays_bytes
from stages.detect.detections import read_tensors
from stages.detect.steps import FastRCNNScores
from stages.engine.context import Context
from stages.engine.records import Worker


def worker(step: FastRCNNScores, context: Context) -> Worker:
    network = frozen_network(read_tensors(step.head, context), step.settings, context.hardware)
    maps_of = step.maps.reader(context)

    def work(sample: Sample) -> bytes:
        given = None if step.runs_rpn else step.proposals.read(context, sample)
        return arrays_bytes(network.score(maps_of(sample), given)._asdict())

    return work
