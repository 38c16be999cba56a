"""Reading all that the cache holds of each image, for a person who studies it."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np

from rcnn.arrays import Array, Boxes
from rcnn.errors import RcnnError
from stages.engine.context import Context
from stages.engine.records import Step
from stages.extract.feature_files import open_features
from stages.propose.steps import TopProposals


class StoredFeatures(NamedTuple):
    """One image's proposals and features. docs/python.md gives each recipe's layers."""

    proposals: Boxes  # best first, in the image's pixels
    layers: dict[str, Array]  # float32, by name
    file: Path  # in HDF5


class RunFeatures(Mapping[str, StoredFeatures]):
    """A run's images by their ids. Each is read when it is asked for."""

    def __init__(self, context: Context, proposals: TopProposals, features: Step) -> None:
        for command, step in (("extract", features), ("propose", proposals.stored)):
            if context.keys.missing(step):
                raise RcnnError(f"The run's cache is not complete. Run `rcnn {command}` first.")
        self._context, self._proposals, self._features = context, proposals, features
        # Only a further dataset can repeat an id, and the first one's image then keeps it.
        self._samples = {each.id: each for each in (*context.data.train[::-1], *context.data.test)}

    def __getitem__(self, image_id: str) -> StoredFeatures:
        sample = self._samples[image_id]
        with open_features(path := self._context.slot(self._features, sample).path) as file:
            layers = dict(
                pair for key in file if key != "boxes" for pair in _layers(key, file[key])
            )
        return StoredFeatures(self._proposals.read(self._context, sample), layers, Path(path))

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._samples))

    def __len__(self) -> int:
        return len(self._samples)


def _layers(name: str, stored: h5py.Dataset | h5py.Group) -> list[tuple[str, Array]]:
    """Read a matrix, a map in 8-bit integers, or a layer's map at each scale."""
    if isinstance(stored, h5py.Dataset):
        return [(name, stored[()].astype(np.float32))]
    if "steps" in stored:
        return [(name, stored["values"][()] * stored["steps"][()])]
    return [pair for scale, each in stored.items() for pair in _layers(f"{name}/{scale}", each)]
