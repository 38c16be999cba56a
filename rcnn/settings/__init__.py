"""Every setting, with its meaning and its value in the default recipe.

docs/settings.md is generated from this package.
"""

from collections.abc import Iterable
from typing import Any, Self

from rcnn.settings.fields import Section
from rcnn.settings.learning import Finetune, Head, Rpn, Train
from rcnn.settings.sections import (
    Bbox,
    Data,
    Detect,
    Evaluate,
    Features,
    Fine,
    Images,
    Maps,
    Pooling,
    Propose,
    Report,
    Segment,
    Svm,
)

# The least probability shown by default. F1 peaks at half its best value, which is 0.5 to 0.7.
THRESHOLD = 0.3
MAX_AUTO_DETAIL = 8  # for all but the fine stream, whose cost is low and linear
# These shape Fast R-CNN's layers, so whatever builds that network reads them.
ARCHITECTURE = (
    *("features.layer", "pooling.method", "pooling.grids", "pooling.context", "head.method"),
    *("head.neck", "head.blocks", "head.shared_boxes", "rpn.width", "rpn.sizes", "rpn.ratios"),
    "fine.width",
)

FINE_PER_MAP = 1.307  # The grid of 16-pixel fine cells then matches that of a ViT's 14-pixel ones.


class Settings(Section):
    """Every setting, or after `only` a part of them. A key is a name such as "svm.c"."""

    data: Data = Data()
    images: Images = Images()
    propose: Propose = Propose()
    finetune: Finetune = Finetune()
    features: Features = Features()
    maps: Maps = Maps()
    fine: Fine = Fine()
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
    def is_two_stream(self) -> bool:
        """Whether Fast R-CNN reads fine maps too, rather than having the published parts."""
        return self.is_fast and bool(self.fine.backbone) and not self.published_choices()

    @property
    def fine_pixels(self) -> int:
        """The fine stream's budget before `images.detail`, or 0 if there is no such stream."""
        return (self.fine.pixels or round(FINE_PER_MAP * self.maps.pixels)) * self.is_two_stream

    def published_choices(self) -> list[str]:
        """List the keys whose values only Fast R-CNN's published parts can follow."""
        is_chosen = {
            "train.unfreeze": self.train.unfreeze,
            "rpn.schedule": self.trains_rpn and self.rpn.schedule == "alternating",
            "features.layer": self.features.layer not in ("pool4", "pool5"),
            "pooling.method": self.pooling.method == "max",
            "maps.short_sides": self.maps.short_sides,
            "head.neck": not self.head.neck,
        }
        return [key for key in is_chosen if is_chosen[key]]

    @property
    def trains_rpn(self) -> bool:
        """Whether this is Faster R-CNN, with an RPN of its own."""
        return self.propose.method == "rpn" and not self.propose.file

    def flat(self) -> dict[str, Any]:
        """Return the values by their keys."""
        return {f"{name}.{key}": value for name, section in self for key, value in section}

    def __contains__(self, key: str) -> bool:
        name, _, field = key.partition(".")
        return hasattr(getattr(self, name, None), field)

    def only(self, *keys: str) -> Self:
        """Return a copy in which reading any other setting raises `AttributeError`.

        A key that ends in * stands for all that begin as it does.
        """
        kept, part = _matching(keys), self.model_copy()
        for name, section in self:
            vars(part)[name] = section = section.model_copy()
            for field in [field for field in vars(section) if f"{name}.{field}" not in kept]:
                del section.__dict__[field]
        return part

    def without(self, *keys: str) -> Self:
        """Return a copy that lacks those settings, which are named as for `only`."""
        return self.only(*FIELDS.keys() - _matching(keys))

    def with_value(self, key: str, value: Any) -> Self:
        """Return a copy with one setting changed. Nothing is validated."""
        name, _, field = key.partition(".")
        return self.model_copy(update={name: getattr(self, name).model_copy(update={field: value})})

    def resolved(self, detail: int) -> Self:
        """Return these settings with nothing left to work out.

        `detail` is multiplied into every count of pixels, a head that both scores and regresses
        reads one layer, and a backbone that trains is never quantised. With two streams, a detail
        that the data has chosen is for the fine one, and at most doubles the costly semantic one.
        """
        resolved, factors = self.with_value("images.detail", 1), {}
        resolved = resolved.with_value("fine.pixels", self.fine_pixels)
        if self.is_two_stream and self.images.detail == "auto":
            factors = {"maps": min(detail, 2), "propose": min(detail, MAX_AUTO_DETAIL)}
        else:
            resolved = resolved.with_value("fine.growth", self.fine.growth * detail)
        for key, value in resolved.flat().items():
            if key.endswith("pixels"):
                factor = factors.get(key.partition(".")[0], detail)
                resolved = resolved.with_value(key, value * factor)
        if self.is_fast or self.segment.enabled:
            resolved = resolved.with_value("features.box_layer", self.features.layer)
        if self.is_fast and self.train.unfreeze:
            resolved = resolved.with_value("maps.int8", False)
        return resolved


FIELDS = {
    f"{name}.{key}": field
    for name, section in Settings()
    for key, field in type(section).model_fields.items()
}
"""Each setting's type, default and description, by its key."""


def _matching(patterns: Iterable[str]) -> set[str]:
    beginnings = tuple(each[:-1] for each in patterns if each.endswith("*"))
    exact = {each for each in patterns if not each.endswith("*")}
    assert exact <= FIELDS.keys(), f"There is no setting {exact - FIELDS.keys()}."
    return exact.union(key for key in FIELDS if key.startswith(beginnings))
