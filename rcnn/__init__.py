"""R-CNN object detection. docs/python.md describes the API.

Names are imported on first use, so that a command with nothing to do loads no numerical library.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rcnn.errors import RcnnError

if TYPE_CHECKING:
    from rcnn.data.dataset import open_dataset
    from rcnn.data.decoding import read_image
    from rcnn.inference.detector import Detector
    from rcnn.inference.segmenter import Segmenter
    from rcnn.proposals import selective_search
    from stages.python_api import read_features, train

__all__ = [
    "Detector",
    "RcnnError",
    "Segmenter",
    "open_dataset",
    "read_features",
    "read_image",
    "selective_search",
    "train",
]

_HOMES = {
    "Detector": "rcnn.inference.detector",
    "Segmenter": "rcnn.inference.segmenter",
    "open_dataset": "rcnn.data.dataset",
    "read_image": "rcnn.data.decoding",
    "selective_search": "rcnn.proposals",
    "read_features": "stages.python_api",
    "train": "stages.python_api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'rcnn' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
