"""Writing a whole detector as one ONNX file, which needs only ONNX Runtime and numpy."""

from collections.abc import Sequence

from rcnn.errors import RcnnError
from rcnn.inference.model import Model
from rcnn.modeling.postprocessing import Sigmoids
from rcnn.modeling.whole import WholeDetector
from rcnn.runtime.blueprint import Blueprint
from rcnn.runtime.preparation import filled
from rcnn.runtime.templates import template

INPUT, OUTPUTS = "image", ("boxes", "scores", "labels")


def whole_graph(model: Model, parts: Sequence[Blueprint]) -> bytes:
    if not all(graphs := [filled(each) for each in parts]):
        raise RcnnError("ONNX cannot express this model's backbone. Train with the default one.")
    sigmoids = Sigmoids.from_tensors(model.tensors)
    whole = WholeDetector([each.build() for each in parts], model.settings, sigmoids)
    return template(whole, (), graphs)
