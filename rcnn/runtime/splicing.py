"""Replacing the markers that `tracing` leaves in an ONNX graph with real loops and layers."""

from collections.abc import Iterator, Mapping, Sequence

import onnx_ir as ir

from rcnn.runtime.tracing import DOMAIN

WEIGHT = "Weight"  # This marker stays in a template, until a model's tensors are filled in.


def mark_weights(graph: ir.Graph, stored_names: Mapping[str, str]) -> None:
    """Turn each initialiser into a node: a marker if a file holds it, and otherwise a constant."""
    for name, value in list(graph.initializers.items()):
        if name in stored_names:
            node = ir.node(WEIGHT, [], {"name": stored_names[name]}, domain=DOMAIN)
        else:
            node = ir.node("Constant", [], {"value": value.const_value})
        node.outputs[0].type = value.type
        graph.insert_before(graph.node(0), node)
        value.replace_all_uses_with(node.outputs[0])
        del graph.initializers[name]


def close_loops(graph: ir.Graph) -> None:
    """Move the nodes between each Row and its Join into a Loop. Inner loops come first."""
    for join in _markers(graph, "Join"):
        row, *parts = _inputs(join)
        start = row.producer()
        assert start
        table, inside = _inputs(start)[0], _body(graph, start, join)
        step, goes_on = _value(ir.DataType.INT64, ()), _value(ir.DataType.BOOL, ())
        so_far = [ir.Value(type=ir.SequenceType(_tensor_type(part))) for part in parts]
        gather = ir.node("Gather", [table, step])
        row.replace_all_uses_with(gather.outputs[0])
        ends = [ir.node("Identity", [goes_on])]
        ends += [ir.node("SequenceInsert", pair) for pair in zip(so_far, parts, strict=True)]
        for end, like in zip(ends, (goes_on, *so_far), strict=True):
            end.outputs[0].type = like.type
        graph.remove(inside)
        outputs, nodes = [end.outputs[0] for end in ends], [gather, *inside, *ends]
        body = ir.Graph([step, goes_on, *so_far], outputs, nodes=nodes, name="body")

        length = ir.node("Shape", [table], {"end": 1})
        count = ir.node("Squeeze", length.outputs)
        empty = [ir.node("SequenceEmpty", [], {"dtype": _tensor_type(p).dtype}) for p in parts]
        inputs = [*count.outputs, None, *(each.outputs[0] for each in empty)]
        loop = ir.node("Loop", inputs, {"body": body}, num_outputs=len(parts))
        axis = {"axis": join.attributes.get_int("axis")}
        joined = [ir.node("ConcatFromSequence", [each], axis) for each in loop.outputs]
        nodes = [length, count, *empty, loop, *joined]
        _replace(join, nodes, [each.outputs[0] for each in joined])
        graph.remove(start, safe=True)


def inline_calls(graph: ir.Graph, called: Sequence[ir.Graph]) -> None:
    """Put a copy of the called graph in the place of each Call."""
    for call in _markers(graph, "Call"):
        copy = called[call.attributes.get_int("number", 0)].clone()
        for parameter, argument in zip(copy.inputs, _inputs(call), strict=True):
            parameter.replace_all_uses_with(argument)
        nodes, outputs = list(copy), list(copy.outputs)
        copy.outputs.clear()
        copy.remove(nodes)
        _replace(call, nodes, outputs)


def tidy(graph: ir.Graph) -> None:
    """Give every value a short name of its own, and drop the shapes and notes from the traces.

    Separate traces use the same symbols for different sizes, which would mislead the runtime.
    """
    for number, node in enumerate(graph.all_nodes()):
        node.name, node.doc_string = f"n{number}", None
        node.metadata_props.clear()
        given = [value for body in _bodies(node) for value in body.inputs]
        for place, value in enumerate([*node.outputs, *given]):
            value.name = f"v{number}.{place}"
            value.metadata_props.clear()
        for value in node.outputs:
            value.shape = None


def _body(graph: ir.Graph, start: ir.Node, join: ir.Node) -> list[ir.Node]:
    """List the nodes that depend on the row, and the constant ones that serve only those.

    The runtime prepares a convolution's weights only if they are in its own graph.
    """
    inside, constant = {start}, set[ir.Node | None]()
    for node in graph:
        if node is join:
            break
        producers = {value.producer() for value in _read_by(node)}
        if producers & inside:
            inside.add(node)
        elif producers <= constant:
            constant.add(node)
    inside |= {nested for node in inside for body in _bodies(node) for nested in body.all_nodes()}
    for node in reversed(graph):
        if node in constant and inside.issuperset(node.successors()):
            inside.add(node)
    return [node for node in graph if node in inside and node is not start]


def _replace(marker: ir.Node, nodes: Sequence[ir.Node], outputs: Sequence[ir.Value]) -> None:
    assert marker.graph is not None
    marker.graph.insert_before(marker, nodes)
    for old, new in zip(marker.outputs, outputs, strict=True):
        old.replace_all_uses_with(new)
    marker.graph.remove(marker, safe=True)


def _markers(graph: ir.Graph, kind: str) -> list[ir.Node]:
    return [node for node in graph.all_nodes() if (node.domain, node.op_type) == (DOMAIN, kind)]


def _inputs(node: ir.Node) -> list[ir.Value]:
    return [value for value in node.inputs if value is not None]


def _read_by(node: ir.Node) -> Iterator[ir.Value]:
    yield from _inputs(node)
    for body in _bodies(node):
        yield from (value for nested in body.all_nodes() for value in _inputs(nested))


def _bodies(node: ir.Node) -> list[ir.Graph]:
    return [a.as_graph() for a in node.attributes.values() if a.type == ir.AttributeType.GRAPH]


def _value(dtype: ir.DataType, shape: tuple[int, ...]) -> ir.Value:
    return ir.Value(type=ir.TensorType(dtype), shape=ir.Shape(shape))


def _tensor_type(value: ir.Value) -> ir.TensorType:
    assert value.dtype is not None
    return ir.TensorType(value.dtype)
