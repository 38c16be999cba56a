"""Tracing a frozen network into a template: an ONNX graph that only names its stored weights."""

import json
import logging
import operator
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
import torch
from onnxscript import opset21 as op  # ONNX Runtime lacks the later version of MaxRoiPool.
from safetensors import safe_open
from torch import Tensor, nn

from rcnn.runtime import splicing
from rcnn.runtime.filling import with_weights
from rcnn.runtime.frozen import Frozen
from rcnn.runtime.in_onnx_runtime import open_session, run_session
from rcnn.runtime.tracing import DOMAIN, FIXED_SIDE, Kind, Tensors, tracing

FAR = 0.5  # Rounding to 8 bits stays well below this relative error.
_ONE_AT_A_TIME = threading.Lock()  # Torch's exporter keeps its state in globals.


def template(network: Frozen, files: Sequence[Path], parts: Sequence[bytes] = ()) -> bytes:
    """Serialise the network for inputs of any size, with its `facts` in the metadata.

    `parts` holds a graph for each of the network's own, which are then not traced again.
    """
    graphs = [ir.from_proto(onnx.load_from_string(each)).graph for each in parts]
    results: dict[Any, list[Kind]] = dict(zip(network.parts, map(_kinds, graphs), strict=True))
    with _ONE_AT_A_TIME, _quietly(), torch.no_grad():
        inputs, calls = network.example(), dict[Any, Tensors]()
        tracing.calls = calls
        try:
            if not parts:  # This finds the methods that are to be traced apart.
                network(*inputs)
            tracing.calls, tracing.results = None, results
            for method, example in (*calls.items(), (network.forward, inputs)):
                model, results[method] = _traced(_Method(network, method), example, files)
                splicing.close_loops(model.graph)
                splicing.inline_calls(model.graph, graphs)
                graphs.append(model.graph)
        finally:
            tracing.calls = tracing.results = None
    splicing.tidy(model.graph)
    for output, kind in zip(model.graph.outputs, results[method], strict=True):
        output.shape = ir.Shape(kind.shape)
    model.opset_imports.update({DOMAIN: 1, "com.microsoft": 1})
    model.metadata_props["facts"] = json.dumps(network.facts)
    return ir.to_proto(model).SerializeToString()


def check(network: Frozen, traced: bytes, files: Sequence[Path]) -> None:
    """Raise if a graph is far from its network, as when a trace has fixed a size that can vary."""
    session = open_session(with_weights(traced, files), 1)
    if inputs := network.trial():
        found = run_session(session, *(each.contiguous().numpy() for each in inputs))
        for ours, theirs in zip(network(*inputs), map(torch.from_numpy, found), strict=True):
            if ours.shape != theirs.shape or _differ(ours.float(), theirs.float()):
                raise ValueError("its graph gives other results at another size")


def _kinds(graph: ir.Graph) -> list[Kind]:
    kinds = []
    for output in graph.outputs:
        assert output.dtype is not None and output.shape is not None
        dtype = torch.from_numpy(np.empty(0, output.dtype.numpy())).dtype
        kinds.append(Kind(dtype, [side if type(side) is int else None for side in output.shape]))
    return kinds


def _differ(ours: Tensor, theirs: Tensor) -> bool:
    return bool(ours.dist(theirs) > FAR * ours.norm())


class _Method(nn.Module):
    """One method of a network, as a module that owns all the network's weights."""

    def __init__(self, network: Frozen, method: Callable[..., Tensors]) -> None:
        super().__init__()
        self.network, self._method = network, method

    def forward(self, inputs: Tensors) -> Tensors:
        return tuple(self._method(*inputs))

    def stored_names(self, files: Sequence[Path]) -> dict[str, str]:
        """Map its tensors' names to "number/key", where a file of that number has that key."""
        found: dict[int, str] = {}
        for number, (module, path) in enumerate(zip(self.network.stored, files, strict=True)):
            with safe_open(path, "numpy") as file:
                state, keys = module.state_dict(keep_vars=True), set(file.keys())
            found |= {id(state[key]): f"{number}/{key}" for key in state.keys() & keys}
        own = self.state_dict(keep_vars=True)
        return {name: found[id(each)] for name, each in own.items() if id(each) in found}


def _traced(
    method: _Method, example: Tensors, files: Sequence[Path]
) -> tuple[ir.Model, list[Kind]]:
    example = tuple(each.clone(memory_format=torch.contiguous_format) for each in example)
    sides = tuple(
        {axis: torch.export.Dim.AUTO for axis, side in enumerate(each.shape) if side > FIXED_SIDE}
        for each in example
    )
    program = torch.export.export(method.eval(), (example,), dynamic_shapes=(sides,))
    kinds = [Kind.of(each.meta["val"]) for each in program.graph.output_node().args[0]]
    translations: dict[Any, Any] = {
        operator.le: _at_most,
        torch.ops.aten.sort.stable: _stable_sort,
        torch.ops.rcnn.with_unknown_sides.default: _same,
    }
    exported = torch.onnx.export(
        program,
        opset_version=op.version,
        custom_translation_table=translations,
        optimize=False,  # ONNX Runtime does that many times faster.
        verbose=False,
    )
    assert exported
    ir.passes.common.RemoveUnusedNodesPass()(exported.model)
    splicing.mark_weights(exported.model.graph, method.stored_names(files))
    return exported.model, kinds


def _stable_sort(
    self: Any, stable: bool = True, dim: int = -1, descending: bool = False
) -> tuple[Any, Any]:
    """ONNX's TopK keeps equal values in their order."""
    count = op.Shape(self, start=dim, end=dim + 1 or None)
    return op.TopK(self, count, axis=dim, largest=descending)


def _at_most(size: Any, bound: Any) -> Any:
    """Torch multiplies its bounds on sizes, which may then exceed ONNX's integers."""
    limit: Any = min(bound, sys.maxsize) if isinstance(bound, int) else bound
    return op.LessOrEqual(size, limit)


def _same(values: Any, axes: Sequence[int]) -> Any:
    return op.Identity(values)


@contextmanager
def _quietly() -> Iterator[None]:
    """Hide the exporter's remarks, which are addressed to the authors of modules."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)


@torch.library.custom_op(f"{DOMAIN}::with_unknown_sides", mutates_args=())
def _with_unknown_sides(values: Tensor, axes: list[int]) -> Tensor:
    """Make the tracer forget those sides of a node's output."""
    return values.clone()


@_with_unknown_sides.register_fake
def _(values: Tensor, axes: list[int]) -> Tensor:
    unknown = torch.library.get_ctx().new_dynamic_size
    return values.new_empty([unknown() if n in axes else s for n, s in enumerate(values.shape)])
