"""Reading all that the cache holds of one image, for a person who studies it."""

from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np

from rcnn.arrays import Array, Boxes
from rcnn.errors import RcnnError
from rcnn.text import some_of
from stages.engine.context import Context
from stages.engine.records import Step
from stages.extract.feature_files import open_features
from stages.propose.steps import TopProposals


class StoredFeatures(NamedTuple):
    """One image's proposals and features. docs/python.md gives each recipe's layers."""

    proposals: Boxes  # best first, in the image's pixels
    layers: dict[str, Array]  # float32, by name
    file: Path  # in HDF5


def stored_features(
    context: Context, proposals: TopProposals, features: Step, image_id: str
) -> StoredFeatures:
    by_id = {sample.id: sample for sample in (*context.data.train[::-1], *context.data.test)}
    if not (sample := by_id.get(image_id)):
        raise RcnnError(f"The run has no image {image_id!r}. It has {some_of(sorted(by_id))}.")
    for command, step in (("extract", features), ("propose", proposals.stored)):
        if context.keys.missing(step, {sample}):
            raise RcnnError(f"The cache lacks {image_id!r}. Run `rcnn {command}` first.")
    with open_features(path := context.slot(features, sample).path) as file:
        layers = dict(
            pair for name in file if name != "boxes" for pair in _layers(name, file[name])
        )
    return StoredFeatures(proposals.read(context, sample), layers, Path(path))


def _layers(name: str, stored: h5py.Dataset | h5py.Group) -> list[tuple[str, Array]]:
    """Read a matrix, a map in 8-bit integers, or a layer's map at each scale."""
    if isinstance(stored, h5py.Dataset):
        return [(name, stored[()].astype(np.float32))]
    if "steps" in stored:
        return [(name, stored["values"][()] * stored["steps"][()])]
    return [pair for scale, each in stored.items() for pair in _layers(f"{name}/{scale}", each)]
