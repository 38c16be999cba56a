"""How settings bear on each other: which cannot go together, and which a choice leaves unread."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from rcnn.settings.fields import SEARCHES

if TYPE_CHECKING:
    from rcnn.settings import Settings


def _in(section: str, keys: str) -> tuple[str, ...]:
    return tuple(f"{section}.{key}" for key in keys.split())


WARPING = _in("features", "size padding warp pool max_pixels")
SEARCH = _in("propose", "mode overlap max_pixels min_pixels seed")
NETWORK = *_in("head", "neck blocks width shared_boxes targets"), "train.", "detect.svd"
DETECTING = (
    *("finetune.", "pooling.", "head.", "svm.", "bbox.", "rpn.", "train.", "detect."),
    *(
        "data.partly_",
        "propose.file",
        "features.box_layer",
        "evaluate.metric",
        "evaluate.overlap",
        "report.similar",
    ),
)
IDLE_WITH = {
    "features.method=warp": ("maps.", "pooling."),
    "features.method=map": (*WARPING, "finetune.unfreeze"),
    "head.method=svm": (*NETWORK, "detect.min_probability"),
    "head.method=softmax": (*NETWORK, "svm.", "detect.min_score"),
    "head.method=fast-rcnn": (
        "svm.",
        "bbox.",
        "features.box_layer",
        "pooling.offset",
        "detect.min_score",
    ),
    **{f"propose.method={name}": ("rpn.", "propose.file") for name in SEARCHES},
    "propose.method=mat": ("rpn.",),
    "propose.method=rpn": SEARCH,
}


def idle(settings: Settings) -> dict[str, tuple[str, ...]]:
    """The beginnings of the settings that nothing reads, by the choice that makes it so."""
    if settings.segment.enabled:
        by_features = f"features.method={settings.features.method}"
        return {"segment.enabled=true": DETECTING, by_features: IDLE_WITH[by_features]}
    sections = "features", "head", "propose"
    choices = (f"{name}.method={getattr(settings, name).method}" for name in sections)
    found = {choice: IDLE_WITH[choice] for choice in choices}
    found["segment.enabled=false"] = _in("segment", "features target ridge balance paste")
    if settings.is_fast and settings.train.unfreeze:
        found["a backbone that trains"] = ("maps.int8",)
    if settings.is_fast and settings.features.layer == "fc7":
        found["features.layer=fc7"] = ("head.width",)
    if settings.is_fast and not settings.head.neck:
        found["head.neck=0"] = ("head.blocks",)
    if not settings.finetune.enabled:
        keys = (f"finetune.{key}" for key, _ in settings.finetune if key != "enabled")
        found["finetune.enabled=false"] = tuple(keys)
    if settings.propose.method == "rpn" and settings.propose.file:
        found["the RPN of propose.file"] = ("rpn.",)
    return found


def conflicts(settings: Settings) -> Iterator[str]:
    if settings.segment.enabled:
        yield from _of_segmentation(settings)
        return
    if settings.detect.rescore and settings.features.method != "map":
        yield "detect.rescore needs features.method=map"
    yield from (_of_fast_rcnn if settings.is_fast else _of_linear_heads)(settings)


def _of_segmentation(settings: Settings) -> Iterator[str]:
    if settings.propose.method != "selective-search":
        yield "Segmentation needs masks, which only propose.method=selective-search has"
    if settings.finetune.enabled:
        yield "Segmentation needs finetune.enabled=false"
    if settings.features.method == "map" and "fc" in settings.features.layer:
        yield "Segmentation on maps reads features.layer=pool4, pool5 or pool4+pool5"


def _of_fast_rcnn(settings: Settings) -> Iterator[str]:
    features, pooling, head = settings.features, settings.pooling, settings.head
    if features.method != "map":
        yield "head.method=fast-rcnn needs features.method=map"
    if pooling.method == "average" or len(pooling.grids) > 1:
        yield "head.method=fast-rcnn needs pooling.method=align or max, and one of pooling.grids"
    if features.layer not in ("pool4", "pool5", "pool4+pool5", "fc7"):
        yield "head.method=fast-rcnn reads features.layer=pool4, pool5, pool4+pool5 or fc7"
    if settings.finetune.enabled:
        yield "Fast R-CNN trains its backbone by train.unfreeze, not finetune.enabled"
    if settings.trains_rpn and settings.rpn.schedule == "joint" and head.targets == "measured":
        yield "With an RPN, head.targets=measured needs rpn.schedule=alternating"
    if features.layer != "fc7" and max(settings.detect.svd, default=0) >= head.width:
        yield f"The ranks in detect.svd must be below head.width, {head.width}"


def _of_linear_heads(settings: Settings) -> Iterator[str]:
    features, tuned = settings.features, settings.finetune.enabled
    if settings.trains_rpn:
        yield (
            "propose.method=rpn needs propose.file=MODEL, a model of the faster recipe, or "
            "head.method=fast-rcnn to train its own"
        )
    if features.method == "map" and settings.pooling.method == "align":
        yield "pooling.method=align needs head.method=fast-rcnn; for SVMs, take the spp recipe"
    if features.method == "map" and tuned and not features.reads_fc:
        yield "With maps, finetune.enabled trains fc6 and fc7, so features.layer must name one"
    if settings.head.method == "softmax":
        needs = {
            "finetune.enabled=true": tuned,
            "features.layer=fc7": features.layer == "fc7",
            "detect.rescore=false": not settings.detect.rescore,
        }
        if lacking := [need for need, is_met in needs.items() if not is_met]:
            yield f"head.method=softmax needs {' and '.join(lacking)}"
