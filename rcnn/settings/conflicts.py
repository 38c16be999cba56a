"""The settings that cannot go together."""

from collections.abc import Iterator, Mapping
from typing import Any

from rcnn.settings import Settings


def validated(tables: Mapping[str, Any]) -> Settings:
    """Make settings from a table for each section. Raise `ValueError` if any is wrong."""
    settings = Settings.model_validate(tables)
    if found := list(_conflicts(settings)):
        raise ValueError(".\n".join(found))
    return settings


def _conflicts(settings: Settings) -> Iterator[str]:
    if settings.segment.enabled:
        yield from _of_segmentation(settings)
        return
    if settings.detect.rescore and settings.features.method != "map":
        yield "detect.rescore needs features.method=map"
    yield from (_of_fast_rcnn if settings.is_fast else _of_linear_heads)(settings)


def _of_segmentation(settings: Settings) -> Iterator[str]:
    if settings.propose.method != "selective-search":
        yield "Segmentation needs masks, which only propose.method=selective-search gives"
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
    if settings.fine.trains and not settings.is_two_stream:
        choices = " and ".join(settings.published_choices() or ["fine.backbone"])
        yield (
            f"Because of {choices} there is no fine stream to train. "
            "Set fine.trains=false, and choose a features.backbone"
        )
    if settings.trains_rpn and settings.rpn.schedule == "joint" and head.targets == "measured":
        yield "With an RPN, head.targets=measured needs rpn.schedule=alternating"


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
