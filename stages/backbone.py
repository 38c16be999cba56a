"""The backbone's weights, copied into the cache once so that their digest can enter the keys."""

from __future__ import annotations

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from stages.cache import Slot
from stages.run import Run

if TYPE_CHECKING:
    from rcnn.networks.inference import Network

VERSION = 1


class CachedBackbone:
    def __init__(self, run: Run) -> None:
        self.run, self.features = run, run.settings.features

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

    @cached_property
    def network(self) -> Network:
        from rcnn.networks import weights
        from rcnn.networks.inference import Network

        pretrained = weights.from_file(Path(self.slot.path))
        return Network(pretrained, self.features.size, self.run.hardware)
