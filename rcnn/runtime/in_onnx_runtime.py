"""Running a frozen network on a CPU through ONNX Runtime, which starts in a moment."""

import json
import threading
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from onnxruntime.datasets import get_example

from rcnn.arrays import Array
from rcnn.runtime.hardware import Hardware
from rcnn.runtime.parallel import raise_if_cancelled
from rcnn.runtime.runner import Runner, cpu_threads

ERRORS_ONLY = 3  # This is a level of the runtime's log.
FAULTY = ["GatherSliceToSplitFusion"]  # This optimiser gives values in nested graphs one name.
GLANCE = 0.2  # A long run is checked for Ctrl-C after each such number of seconds.


class InOnnxRuntime(Runner):
    """A prepared graph, with a session for each number of cores that it is run on.

    The first session opens in the background, while the caller loads or runs its other networks.
    """

    def __init__(self, graph: bytes, hardware: Hardware) -> None:
        _flush_denormals()
        self._thread = threading.local()
        super().__init__(*cpu_threads(hardware, partial(setattr, self._thread, "cores")))
        self._graph, self._all_cores = graph, hardware.workers
        self._sessions, self._lock = dict[int, Future[Any]](), threading.Lock()
        self._first = self._session(hardware.workers if hardware.together else 1)

    @cached_property
    def facts(self) -> dict[str, Any]:  # type: ignore[override]
        return json.loads(self._first.result().get_modelmeta().custom_metadata_map["facts"])

    @cached_property
    def arithmetic(self) -> str:  # type: ignore[override]
        return "fp32+int8" if self.facts.get("int8") else "fp32"

    def forward(self, *inputs: Any) -> list[Array]:
        return self._run(self._thread.cores, inputs)

    def on_all_cores(self, *inputs: Any) -> list[Array]:
        options = onnxruntime.RunOptions()
        # The runtime's pool of memory would otherwise keep all that such an input needed.
        options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
        running = self._threads.submit(self._run, self._all_cores, inputs, options)
        try:
            while not wait([running], GLANCE).done:
                raise_if_cancelled()
            return running.result()
        finally:
            options.terminate = True

    def _run(self, cores: int, inputs: tuple[Any, ...], options: Any = None) -> list[Array]:
        return run_session(self._session(cores).result(), *inputs, options=options)

    def _session(self, cores: int) -> Future[Any]:
        with self._lock:
            if cores not in self._sessions:
                self._sessions[cores] = ThreadPoolExecutor(1).submit(
                    open_session, self._graph, cores
                )
            return self._sessions[cores]


@cache
def _flush_denormals() -> None:
    """The runtime sets this on the thread of its first session, and later threads inherit it."""
    open_session(Path(get_example("sigmoid.onnx")).read_bytes(), 1)


def open_session(graph: bytes, cores: int, **choices: Any) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = cores, ERRORS_ONLY
    options.enable_mem_pattern = False  # It would keep a plan for each size of input.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    for name, value in choices.items():
        setattr(options, name, value)
    providers = ["CPUExecutionProvider"]
    return onnxruntime.InferenceSession(graph, options, providers, disabled_optimizers=FAULTY)


def run_session(session: Any, *inputs: Any, options: Any = None) -> list[Array]:
    pairs = zip(session.get_inputs(), inputs, strict=True)
    return session.run(None, {port.name: np.asarray(each) for port, each in pairs}, options)
