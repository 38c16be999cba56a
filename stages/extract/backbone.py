"""A backbone's weights in the cache, where their content can enter the keys."""

from pathlib import Path
from typing import Self

from rcnn.settings import Settings
from rcnn.settings.fields import names_a_file
from stages.cache.store import Slot
from stages.engine.context import Context
from stages.engine.inputs import NO_IMAGES, RunSource, given_files
from stages.engine.records import Record, Step, deferred, unkeyed


class PretrainedBackbone(Step):
    """The weights that `features.backbone` names, copied into the cache once."""

    settings: Settings
    file: RunSource | None
    name_or_path: str = unkeyed()
    section, reads = "features", ("features.backbone", "features.architecture")
    files, is_fetched, split = ("backbones.safetensors",), True, NO_IMAGES
    compute = deferred("stages.extract.networks.fetch")

    @classmethod
    def of(cls, settings: Settings) -> Self:
        """Key a published network by its name, and a file by its content."""
        named = getattr(settings, cls.section).backbone
        if not names_a_file(key := f"{cls.section}.backbone", named):
            return cls(settings, None, named)
        file = given_files(key, lambda: {Path(named).name: Path(named)})
        return cls(settings.without(key), file, named)

    def slot(self, context: Context) -> Slot:
        return context.slot(self)

    def at_hand(self, context: Context) -> "Weights":
        """Return these weights, which exist before any stage starts."""
        return self


class FineBackbone(PretrainedBackbone):
    """The weights that `fine.backbone` names."""

    section, reads = "fine", ("fine.backbone", "fine.architecture")


class TrainedBackbone(Record):
    """The weights that a training step leaves in its last file."""

    training: Step
    start: "Weights" = unkeyed()

    def slot(self, context: Context) -> Slot:
        return context.slots(self.training)[-1]

    def at_hand(self, context: Context) -> "Weights":
        """Return weights to make trials with: these, or until they exist, those they start from."""
        return self if self.slot(context).digest else self.start.at_hand(context)


Weights = PretrainedBackbone | TrainedBackbone
