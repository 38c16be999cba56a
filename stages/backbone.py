"""A backbone's weights in the cache, where their digest can enter the keys."""

from __future__ import annotations

import gc
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from stages.cache import Slot

if TYPE_CHECKING:
    from rcnn.networks.inference import Network
    from rcnn.networks.weights import Pretrained
    from stages.run import Run

VERSION = 1


class Weights:
    def __init__(self, run: Run) -> None:
        self.run, self.features = run, run.settings.features
        self._network: Network | None = None

    @property
    def slot(self) -> Slot:
        raise NotImplementedError

    def at_hand(self) -> Weights:
        """For trials: these, or until they are trained those that they start from."""
        return self

    def load(self) -> Pretrained:
        from rcnn.networks import weights

        return weights.from_file(Path(self.slot.path))

    def network(self) -> Network:
        from rcnn.networks.inference import Network

        self._network = self._network or Network(self.load(), self.features.size, self.run.hardware)
        return self._network

    def release(self) -> None:
        if self._network:
            self._network = None
            gc.collect()


class PretrainedWeights(Weights):
    """As `features.backbone` names them, copied into the cache once."""

    def settings(self) -> dict[str, str]:
        return {} if self.features.backbone_is_file else {"features.backbone": self.identity}

    def files(self) -> dict[str, str]:
        is_file = self.features.backbone_is_file
        return {Path(self.features.backbone).name: self.identity} if is_file else {}

    @cached_property
    def identity(self) -> str:
        """The name, or for a file its content: where it lies does not matter."""
        if self.features.backbone_is_file:
            return self.run.cache.digests.of(self.features.backbone)
        return self.features.backbone

    @cached_property
    def slot(self) -> Slot:
        shelf = self.run.cache.shelf("backbones", ".safetensors", VERSION)
        return shelf.slot(self.identity, self.features.architecture)

    def fetch(self) -> None:
        if self.slot.digest:
            return
        from rcnn.networks import weights

        if self.features.backbone_is_file:
            pretrained = weights.from_file(Path(self.features.backbone), self.features.architecture)
        else:
            self.run.console.say(f"Fetching the weights of {self.features.backbone}.")
            pretrained = weights.download(self.features.backbone)
        with self.slot.writing() as path:
            weights.save(pretrained, path)


class TrainedWeights(Weights):
    def __init__(self, origin: Weights, find_slot: Callable[[], Slot]) -> None:
        super().__init__(origin.run)
        self._origin, self._find_slot = origin, find_slot

    @property
    def slot(self) -> Slot:
        return self._find_slot()

    def at_hand(self) -> Weights:
        return self if self.slot.digest else self._origin.at_hand()

    def release(self) -> None:
        super().release()
        self._origin.release()
