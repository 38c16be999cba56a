"""Preparing a frozen network for ONNX Runtime, in two steps whose results are both stored.

A trace takes torch and many seconds, but its template serves all weights of the same shapes.
Filling it with weights and optimising it takes a moment and no torch.
"""

import logging
import tempfile
from functools import partial
from pathlib import Path

import onnxruntime

from rcnn.runtime.blueprint import Blueprint
from rcnn.runtime.graph_store import stored
from rcnn.runtime.in_onnx_runtime import open_session, run_session

LOG = logging.getLogger("rcnn")
# The last level is left until a graph is opened, because its layouts suit only one kind of CPU.
LEVEL = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED


def prepared(blueprint: Blueprint) -> bytes:
    """Return the network's graph, or no bytes if ONNX cannot express it."""

    def make() -> bytes:
        template = stored(_name(blueprint.structure_key()), partial(_template, blueprint))
        return template and _optimised(template, blueprint)

    return stored(_name(blueprint.key()), make)


def _name(key: str) -> str:
    return f"{key}-{onnxruntime.__version__}"


def _optimised(template: bytes, blueprint: Blueprint) -> bytes:
    from rcnn.runtime.filling import filled

    with tempfile.TemporaryDirectory() as folder:
        path, graph = Path(folder, "graph.onnx"), filled(template, blueprint.files)
        options = {"graph_optimization_level": LEVEL, "optimized_model_filepath": str(path)}
        open_session(graph.SerializeToString(), 1, **options)
        return path.read_bytes()


def _template(blueprint: Blueprint) -> bytes:
    from rcnn.runtime.templates import check, template

    network = blueprint.build()
    LOG.warning("Preparing %s for ONNX Runtime, which is needed only once.", network.title)
    if blueprint.int8:
        network.quantise()
    try:
        traced = template(network, blueprint.files)
        check(network, partial(run_session, open_session(_optimised(traced, blueprint), 1)))
    except (MemoryError, OSError):
        raise
    except Exception as error:  # The tracer, the exporter and the runtime each have their own.
        LOG.warning("That failed, so it will run in torch: %s", _cause(error))
        return b""
    return traced


def _cause(error: BaseException) -> str:
    return _cause(error.__cause__) if error.__cause__ else str(error).strip().partition("\n")[0]
