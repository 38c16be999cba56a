"""Preparing a frozen network for ONNX Runtime, in two steps whose results are both stored.

A trace takes torch and many seconds, but its template serves all weights of the same shapes.
Filling it with weights and optimising it takes a moment and no torch.
"""

import logging
import os
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import onnxruntime

from rcnn.runtime.blueprint import Blueprint
from rcnn.runtime.graph_store import stored
from rcnn.runtime.in_onnx_runtime import open_session

LOG = logging.getLogger("rcnn")
LEVELS = onnxruntime.GraphOptimizationLevel


def prepared(blueprint: Blueprint) -> bytes:
    """Return the network's graph, or no bytes if ONNX cannot express it."""

    def make() -> bytes:
        from rcnn.runtime.filling import with_weights

        template = template_of(blueprint)
        return template and optimised(with_weights(template, blueprint.files))

    return stored(_name(blueprint.key()), make)


def template_of(blueprint: Blueprint) -> bytes:
    """Return the network's template, or no bytes if ONNX cannot express it."""
    return stored(_name(blueprint.structure_key()), partial(_traced, blueprint))


def optimised(graph: bytes, level: Any = LEVELS.ORT_ENABLE_EXTENDED) -> bytes:
    """The last level is left until a graph is opened, because its layouts suit one kind of CPU."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "graph.onnx")
        for each in (LEVELS.ORT_ENABLE_BASIC, level):  # One pass leaves constants inside loops.
            open_session(
                graph, 1, graph_optimization_level=each, optimized_model_filepath=str(path)
            )
            graph = path.read_bytes()
    return graph


def _name(key: str) -> str:
    return f"{key}-{onnxruntime.__version__}"


def _traced(blueprint: Blueprint) -> bytes:
    from rcnn.runtime.templates import check, template

    network = blueprint.build()
    LOG.warning("Preparing %s for ONNX Runtime, which is needed only once.", network.title)
    network.prepare_for_tracing(blueprint.int8)
    try:
        traced = template(network, blueprint.files)
        check(network, traced, blueprint.files)
    except (MemoryError, OSError):
        raise
    except Exception as error:  # The tracer, the exporter and the runtime each have their own.
        if os.environ.get("RCNN_DEBUG"):
            raise
        LOG.warning("That failed, so it will run in torch: %s", _cause(error))
        return b""
    return traced


def _cause(error: BaseException) -> str:
    return _cause(error.__cause__) if error.__cause__ else str(error).strip().partition("\n")[0]
