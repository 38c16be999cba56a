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
from rcnn.runtime.in_onnx_runtime import open_session, run_session

LOG = logging.getLogger("rcnn")
LEVELS = onnxruntime.GraphOptimizationLevel


def prepared(blueprint: Blueprint) -> bytes:
    """Return the network's graph, or no bytes if ONNX cannot express it."""
    return stored(_name(blueprint.key()), lambda: (graph := filled(blueprint)) and optimised(graph))


def filled(blueprint: Blueprint) -> bytes:
    """Return the same graph before it is optimised."""
    template = stored(_name(blueprint.structure_key()), partial(_template, blueprint))
    return template and _with_weights(template, blueprint)


def optimised(graph: bytes, level: Any = LEVELS.ORT_ENABLE_EXTENDED) -> bytes:
    """The last level is left until a graph is opened, because its layouts suit one kind of CPU."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "graph.onnx")
        open_session(graph, 1, graph_optimization_level=level, optimized_model_filepath=str(path))
        return path.read_bytes()


def _name(key: str) -> str:
    return f"{key}-{onnxruntime.__version__}"


def _with_weights(template: bytes, blueprint: Blueprint) -> bytes:
    from rcnn.runtime.filling import with_weights

    return with_weights(template, blueprint.files).SerializeToString()


def _template(blueprint: Blueprint) -> bytes:
    from rcnn.runtime.templates import check, template

    network = blueprint.build()
    LOG.warning("Preparing %s for ONNX Runtime, which is needed only once.", network.title)
    network.prepare_for_tracing(blueprint.int8)
    try:
        traced = template(network, blueprint.files)
        check(network, partial(run_session, open_session(_with_weights(traced, blueprint), 1)))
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
