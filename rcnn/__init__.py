"""R-CNN object detection. docs/python.md describes the API.

Names are imported on first use, so that a command with nothing to do loads no numerical library.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rcnn.errors import RcnnError

if TYPE_CHECKING:
    from rcnn.dataset import open_dataset
    from rcnn.decoding import read_image
    from rcnn.detector import Detector
    from rcnn.proposals import selective_search
    from rcnn.segmenter import Segmenter

__all__ = ["Detector", "RcnnError", "Segmenter", "open_dataset", "read_image", "selective_search"]

_HOMES = {
    "Detector": "detector",
    "Segmenter": "segmenter",
    "open_dataset": "dataset",
    "read_image": "decoding",
    "selective_search": "proposals",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'rcnn' has no attribute {name!r}")
    return getattr(import_module(f"rcnn.{_HOMES[name]}"), name)
