"""Filling a template with weights, which needs no torch."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import onnx
from safetensors import safe_open


def with_weights(template: bytes, files: Sequence[Path]) -> bytes:
    """Return the graph with a constant in the place of each marker that names a weight."""
    model = onnx.load_from_string(template)
    opened = [safe_open(path, "numpy") for path in files]
    for node in _nodes(model.graph):
        if node.op_type == "Weight":
            number, _, key = node.attribute[0].s.decode().partition("/")
            value = onnx.numpy_helper.from_array(opened[int(number)].get_tensor(key))
            node.CopyFrom(onnx.helper.make_node("Constant", [], node.output, value=value))
    return model.SerializeToString()


def _nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from _nodes(attribute.g)
