"""Every setting, with its meaning and its value in the default recipe.

A section holds what changes its stage's result and nothing else, so the cache can hash it.
docs/settings.md is generated from this package.
"""

from typing import Any, Self

from pydantic import model_validator

from rcnn.settings import relations
from rcnn.settings.fields import Section, names_a_file
from rcnn.settings.learning import Finetune, Head, Learning, Rpn, Train
from rcnn.settings.sections import (
    MAX_DETAIL,
    Bbox,
    Data,
    Detect,
    Evaluate,
    Features,
    Images,
    Maps,
    Pooling,
    Propose,
    Report,
    Segment,
    Svm,
)

__all__ = [
    "MAX_DETAIL",
    "THRESHOLD",
    "Bbox",
    "Data",
    "Detect",
    "Evaluate",
    "Features",
    "Finetune",
    "Head",
    "Images",
    "Learning",
    "Maps",
    "Pooling",
    "Propose",
    "Report",
    "Rpn",
    "Segment",
    "Settings",
    "Svm",
    "Train",
    "names_a_file",
]

# The least probability shown by default. F1 peaks at half its best value, which is 0.5 to 0.7.
THRESHOLD = 0.3


class Settings(Section):
    data: Data = Data()
    images: Images = Images()
    propose: Propose = Propose()
    finetune: Finetune = Finetune()
    features: Features = Features()
    maps: Maps = Maps()
    pooling: Pooling = Pooling()
    head: Head = Head()
    svm: Svm = Svm()
    bbox: Bbox = Bbox()
    rpn: Rpn = Rpn()
    train: Train = Train()
    detect: Detect = Detect()
    segment: Segment = Segment()
    evaluate: Evaluate = Evaluate()
    report: Report = Report()

    @property
    def is_fast(self) -> bool:
        """Whether this is Fast R-CNN, with or without an RPN."""
        return self.head.method == "fast-rcnn" and not self.segment.enabled

    @property
    def trains_rpn(self) -> bool:
        return self.propose.method == "rpn" and not self.propose.file

    @model_validator(mode="after")
    def _parts_fit_together(self) -> Self:
        if found := list(relations.conflicts(self)):
            raise ValueError(".\n".join(found))
        return self

    def idle(self) -> dict[str, tuple[str, ...]]:
        return relations.idle(self)

    def in_force(self) -> dict[str, Any]:
        """`flat`, without the idle ones."""
        idle = sum(self.idle().values(), ())
        return {key: value for key, value in self.flat().items() if not key.startswith(idle)}

    def for_stages(self, detail: int) -> Self:
        """These settings with nothing left to work out.

        `detail` is multiplied in, a lone head reads one layer, and a backbone that
        trains is never quantised.
        """
        sections = {
            name: section.model_copy(
                update={key: value * detail for key, value in section if key.endswith("pixels")}
            )
            for name, section in self
        }
        if self.is_fast or self.segment.enabled:
            one_layer = {"box_layer": self.features.layer}
            sections["features"] = sections["features"].model_copy(update=one_layer)
        if self.is_fast and self.train.unfreeze:
            sections["maps"] = sections["maps"].model_copy(update={"int8": False})
        return self.model_copy(update=sections | {"images": Images()})

    def flat(self) -> dict[str, Any]:
        """{"svm.c": 0.001, ...}"""
        return {f"{name}.{key}": value for name, section in self for key, value in section}
