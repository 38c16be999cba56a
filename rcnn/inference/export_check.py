"""Comparing an exported graph with its model, whose heads run in torch as a run's do."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnxruntime
from safetensors.numpy import save_file

from rcnn.arrays import Array
from rcnn.data.demo_shapes import scene
from rcnn.errors import RcnnError
from rcnn.inference.fast_rcnn import open_head
from rcnn.inference.model import Model
from rcnn.inference.two_stream import TwoStreamExtractor
from rcnn.modeling.features.maps import MapExtractor
from rcnn.modeling.postprocessing import Sigmoids, final
from rcnn.ops.boxes import iou
from rcnn.runtime.hardware import Hardware
from rcnn.runtime.in_onnx_runtime import run_session

SIZES = (171, 233), (1900, 310)  # The second width has two scales, and may have two windows.
BEST = 30  # This many of a picture's detections are compared.
# Rounding may decide a near tie in NMS otherwise, so a few detections may lack a twin.
TWIN_IOU, TWIN_SCORE, TWINNED_SHARE = 0.9, 0.1, 0.8
# Subtracting from these tensors' first values opens the gate, makes background less likely, and
# raises the objectness.
CREDULITY = {"gate.cut": 2, "head.scores.bias": 10, "rpn.outputs.bias": -3}


class ExportCheck:
    """It uses generated pictures, since a model's folder holds no photo."""

    def __init__(
        self, model: Model, extractor: MapExtractor | TwoStreamExtractor, hardware: Hardware
    ) -> None:
        self._model, self._hardware = model, hardware
        self._pictures = [scene(np.random.default_rng(0), *size)[0] for size in SIZES]
        self._maps = [extractor(each) for each in self._pictures]

    def of(self, graph: bytes, heads: Path) -> int:
        """Raise unless the graph finds what those heads do, and count the detections compared."""
        settings, sigmoids = self._model.settings, Sigmoids.from_tensors(self._model.tensors)
        session = onnxruntime.InferenceSession(graph)  # It has the defaults that users' will have.
        head, compared = open_head(heads, settings, self._hardware), 0
        for picture, maps in zip(self._pictures, self._maps, strict=True):
            found = run_session(session, picture)
            expected = final(head.score(maps), settings, sigmoids)
            if not (has_twins(found, expected) and has_twins(expected, found)):
                raise RcnnError(
                    "The exported graph finds other objects than the model, so it was not saved. "
                    "This is a fault in rcnn; `rcnn predict` still runs the model."
                )
            compared += len(expected[0][:BEST])
        return compared

    @contextmanager
    def credulous_heads(self) -> Iterator[Path]:
        """Yield a file of heads that see objects anywhere. The true ones may rightly find none."""
        tensors = {name: each.copy() for name, each in self._model.tensors.items()}
        for name in tensors.keys() & CREDULITY:
            tensors[name][0] -= CREDULITY[name]
        with TemporaryDirectory() as folder:
            save_file(tensors, path := Path(folder, "heads.safetensors"))
            yield path


def has_twins(ours: Sequence[Array], theirs: Sequence[Array]) -> bool:
    """Tell whether our best detections are among theirs. Each is boxes, scores and classes."""
    boxes, scores, classes = (column[:BEST] for column in ours)
    is_twin = (iou(boxes, theirs[0]) > TWIN_IOU) & (classes[:, None] == theirs[2])
    is_twin &= np.isclose(scores[:, None], theirs[1], TWIN_SCORE)
    return int((~is_twin.any(1)).sum()) <= max((1 - TWINNED_SHARE) * len(boxes), 1)
