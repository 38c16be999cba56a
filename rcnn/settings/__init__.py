"""Every setting, with its meaning and its value in the default recipe.

A section holds what changes its stage's result and nothing else, so the cache can hash it.
docs/settings.md is generated from this package.
"""

from typing import Any, Self

from pydantic import model_validator

from rcnn.settings.fields import Section, names_a_file
from rcnn.settings.learning import Finetune, Head, Learning, Rpn, Train
from rcnn.settings.sections import (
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
    Svm,
)

__all__ = [
    "THRESHOLD",
    "Bbox",
    "Data",
    "Detect",
    "Evaluate",
    "Features",
    "Finetune",
    "Head",
    "Learning",
    "Maps",
    "Pooling",
    "Propose",
    "Report",
    "Rpn",
    "Settings",
    "Svm",
    "Train",
    "names_a_file",
]

# The least probability shown by default. F1 peaks at half its best value, which is 0.5 to 0.7.
THRESHOLD = 0.3
WARP_ONLY = tuple(f"features.{key}" for key in ("size", "padding", "warp", "pool", "max_pixels"))
SEARCH_ONLY = tuple(f"propose.{key}" for key in ("mode", "overlap", "max_", "min_", "seed"))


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
    evaluate: Evaluate = Evaluate()
    report: Report = Report()

    @property
    def is_fast(self) -> bool:
        """Whether this is Fast R-CNN, with or without an RPN."""
        return self.head.method == "fast-rcnn"

    @property
    def trains_rpn(self) -> bool:
        return self.propose.method == "rpn" and not self.propose.file

    @model_validator(mode="after")
    def _parts_fit_together(self) -> Self:
        fast, softmax = self.is_fast, self.head.method == "softmax"
        features, pooling, mapped = self.features, self.pooling, self.features.method == "map"
        faults = {
            "detect.rescore needs features.method=map": self.detect.rescore and not mapped,
            "head.method=fast-rcnn needs features.method=map": fast and not mapped,
            "head.method=fast-rcnn needs pooling.method=align or max, and one of pooling.grids": (
                fast and (pooling.method == "average" or len(pooling.grids) > 1)
            ),
            "head.method=fast-rcnn reads features.layer=pool4, pool5, pool4+pool5 or fc7": (
                fast and features.layer not in ("pool4", "pool5", "pool4+pool5", "fc7")
            ),
            "Fast R-CNN trains its backbone by train.unfreeze, not finetune.enabled": (
                fast and self.finetune.enabled
            ),
            "pooling.method=align needs head.method=fast-rcnn": (
                mapped and not fast and pooling.method == "align"
            ),
            "head.method=softmax needs finetune.enabled=true, features.layer=fc7 and "
            "detect.rescore=false": softmax
            and (not self.finetune.enabled or features.layer != "fc7" or self.detect.rescore),
            "With maps, finetune.enabled trains fc6 and fc7, so features.layer must name one": (
                mapped and not fast and self.finetune.enabled and not features.reads_fc
            ),
            "propose.method=rpn needs propose.file=MODEL, a model of the faster recipe, or "
            "head.method=fast-rcnn to train its own": self.trains_rpn and not fast,
            "With an RPN, head.targets=measured needs rpn.schedule=alternating": (
                self.trains_rpn and self.rpn.schedule == "joint" and self.head.targets == "measured"
            ),
            f"The ranks in detect.svd must be below head.width, {self.head.width}": (
                fast
                and features.layer != "fc7"
                and max(self.detect.svd, default=0) >= self.head.width
            ),
        }
        if found := [message for message, is_so in faults.items() if is_so]:
            raise ValueError(".\n".join(found))
        return self

    def idle(self) -> dict[str, tuple[str, ...]]:
        """The beginnings of the settings that nothing reads, by the choice that makes it so."""
        head = f"head.method={self.head.method}"
        network = (
            *(f"head.{key}" for key in Head.model_fields if key != "method"),
            "train.",
            "detect.svd",
        )
        idle = {
            f"features.method={self.features.method}": (
                (*WARP_ONLY, "finetune.unfreeze")
                if self.features.method == "map"
                else ("maps.", "pooling.")
            ),
            head: {
                "svm": (*network, "detect.min_probability"),
                "softmax": (*network, "svm.", "detect.min_score"),
                "fast-rcnn": (
                    "svm.",
                    "bbox.",
                    "features.box_layer",
                    "pooling.offset",
                    "detect.min_score",
                ),
            }[self.head.method],
        }
        if self.is_fast and self.features.layer == "fc7":
            idle["features.layer=fc7"] = ("head.width",)
        if self.is_fast and not self.head.neck:
            idle["head.neck=0"] = ("head.blocks",)
        if not self.finetune.enabled:
            idle["finetune.enabled=false"] = tuple(
                f"finetune.{key}" for key in Finetune.model_fields if key != "enabled"
            )
        source = f"propose.method={self.propose.method}"
        idle[source] = SEARCH_ONLY if self.propose.method == "rpn" else ("rpn.",)
        if self.propose.method not in ("rpn", "mat"):
            idle[source] += ("propose.file",)
        if self.propose.method == "rpn" and self.propose.file:
            idle["the RPN of propose.file"] = ("rpn.",)
        return idle

    def in_force(self) -> dict[str, Any]:
        """`flat`, without the idle ones."""
        idle = sum(self.idle().values(), ())
        return {key: value for key, value in self.flat().items() if not key.startswith(idle)}

    def for_stages(self, detail: int) -> Self:
        """These settings with nothing left to work out.

        `detail` is multiplied in, and Fast R-CNN's one head reads one layer.
        """
        sections = {
            name: section.model_copy(
                update={key: value * detail for key, value in section if key.endswith("pixels")}
            )
            for name, section in self
        }
        if self.is_fast:
            one_layer = {"box_layer": self.features.layer}
            sections["features"] = sections["features"].model_copy(update=one_layer)
        return self.model_copy(update=sections | {"images": Images()})

    def flat(self) -> dict[str, Any]:
        """{"svm.c": 0.001, ...}"""
        return {f"{name}.{key}": value for name, section in self for key, value in section}
