"""Writing a whole detector as one ONNX file, which needs only ONNX Runtime and numpy."""

import json
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

import onnx

from rcnn.errors import RcnnError
from rcnn.files import write_bytes
from rcnn.inference.export_check import ExportCheck
from rcnn.inference.fast_rcnn import open_head
from rcnn.inference.model import Model
from rcnn.inference.model_folder import HEADS
from rcnn.inference.predictor import extractor_of
from rcnn.modeling.features.warped import WarpExtractor
from rcnn.modeling.postprocessing import Sigmoids
from rcnn.modeling.whole import WholeDetector
from rcnn.runtime.blueprint import Blueprint
from rcnn.runtime.filling import with_weights
from rcnn.runtime.hardware import Hardware
from rcnn.runtime.preparation import LEVELS, optimised, template_of
from rcnn.runtime.templates import template
from rcnn.settings import THRESHOLD

INPUT = onnx.helper.make_tensor_value_info("image", onnx.TensorProto.UINT8, ["height", "width", 3])
OUTPUTS = (
    onnx.helper.make_tensor_value_info("boxes", onnx.TensorProto.FLOAT, ["count", 4]),
    onnx.helper.make_tensor_value_info("scores", onnx.TensorProto.FLOAT, ["count"]),
    onnx.helper.make_tensor_value_info("labels", onnx.TensorProto.INT64, ["count"]),
)


def export(model: Model, path: Path) -> int:
    """Write the file of a model with its own RPN, and return how many detections were checked."""
    hardware, heads = Hardware("cpu", together=True, runtime="onnx"), model.folder / HEADS
    extractor = extractor_of(model, hardware)
    assert not isinstance(extractor, WarpExtractor)
    head = open_head(heads, model.settings, hardware, extractor.network)
    whole = _whole(model, extractor.blueprints, head.blueprint("detect"))

    def graph(weights: Path) -> bytes:
        # The later levels would tie the file to one release of the runtime, and to a CPU.
        folded = optimised(with_weights(whole, [weights]), LEVELS.ORT_ENABLE_BASIC)
        return _described(onnx.load_from_string(folded), model).SerializeToString()

    check, content = ExportCheck(model, extractor, hardware), graph(heads)
    compared = check.of(content, heads)
    with check.credulous_heads() as credulous:
        compared += check.of(graph(credulous), credulous)
    write_bytes(path, content)
    return compared


def _whole(model: Model, backbones: Sequence[Blueprint], heads: Blueprint) -> bytes:
    """Return the template of the whole detector, which lacks only the heads' weights."""
    parts = *backbones, heads
    if not all(graphs := [*map(template_of, parts)]):
        raise RcnnError(
            "ONNX cannot express a part of this model. Train with the recipe's own backbones."
        )
    for number, backbone in enumerate(backbones):
        graphs[number] = with_weights(graphs[number], backbone.files)
    sigmoids = Sigmoids.from_tensors(model.tensors)
    whole = WholeDetector([each.build() for each in parts], model.settings, sigmoids)
    return template(whole, (), graphs)


def _described(proto: onnx.ModelProto, model: Model) -> onnx.ModelProto:
    """Give the graph its public names and its metadata."""
    graph = proto.graph
    (image,), outputs = graph.input, zip(graph.output, OUTPUTS, strict=True)
    graph.node.insert(0, onnx.helper.make_node("Identity", [INPUT.name], [image.name]))
    image.CopyFrom(INPUT)
    for old, new in outputs:
        graph.node.append(onnx.helper.make_node("Identity", [old.name], [new.name]))
        old.CopyFrom(new)
    proto.producer_name, proto.producer_version = "rcnn", version("rcnn")
    facts = {"classes": json.dumps(model.classes), "threshold": str(THRESHOLD)}
    onnx.helper.set_model_props(proto, facts)
    return proto
