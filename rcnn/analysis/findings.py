"""The few things that cost a detector most, in plain words, each with something to try."""

import shlex
from collections.abc import Callable, Mapping
from typing import NamedTuple

from rcnn.analysis.diagnosis import SMALL, Diagnosis
from rcnn.analysis.errors import BG, LOC, OTH, SIM
from rcnn.settings import MAX_DETAIL, Detect, Images, Settings

SHOWN = 3
WORTH_SAYING = 0.005  # of mAP
FEW_EXAMPLES = 30
NMS_STEPS = -0.1, 0.1
MORE_LABELS = "Label more images like those that it gets wrong.", ""

MapWith = Callable[[Detect], float]
"""Gives the mAP of the same scored boxes under other rules for NMS and voting."""


class Finding(NamedTuple):
    cost: float  # in mAP
    title: str
    text: str
    advice: str
    option: str = ""


def findings(
    diagnosis: Diagnosis, examples: Mapping[str, int], detail: int, map_with: MapWith
) -> list[Finding]:
    """`examples` counts each class's training objects. The costs overlap, so they do not add up.

    Only a setting whose gain `map_with` has measured is offered as `--set`. Any other is offered as
    a sweep, which measures it and changes nothing.
    """
    settings = diagnosis.settings
    recalls = {name: diagnosis.recall_at(diagnosis.overlap, name) for name in diagnosis.scored}
    worst = min(recalls, key=recalls.__getitem__)
    misplaced = diagnosis.gain_without_errors(LOC)
    found = [
        Finding(
            misplaced,
            "Boxes are badly placed",
            "They are on the right kind of object, but cover too much or too little of it, or "
            "repeat a better box.",
            *(_for_placement(diagnosis, map_with) if misplaced >= WORTH_SAYING else MORE_LABELS),
        ),
        Finding(
            diagnosis.gain_without_errors(BG),
            "Background is taken for objects",
            "Look first at the most confident mistakes below: any that are right lack a label.",
            *_for_background(settings),
        ),
        Finding(
            diagnosis.gain_without_errors(SIM, OTH),
            "Classes are confused",
            "".join(
                f"Most often “{there}” is called “{said}”: {count} of the top detections."
                for (said, there), count in diagnosis.confusions()[:1]
            ),
            *_for_confusion(settings),
        ),
        Finding(
            diagnosis.gain_without_uncovered(),
            "Proposals miss objects",
            f"None covers {1 - recalls[worst]:.0%} of “{worst}”, the class that they serve worst.",
            *_for_recall(diagnosis),
        ),
        Finding(
            diagnosis.gain_without_small(),
            "Small objects are missed",
            f"The smallest {SMALL}% of each class's objects are found less well than the rest.",
            *_for_small(settings, detail),
        ),
        _rare_classes(diagnosis, examples),
    ]
    return [each for each in sorted(found, reverse=True)[:SHOWN] if each.cost >= WORTH_SAYING]


def _sweep(advice: str, settings: Settings, key: str, other: object) -> tuple[str, str]:
    def typed(value: object) -> str:
        return str(list(value)).replace(" ", "") if isinstance(value, tuple) else str(value).lower()

    axis = f"{key}={typed(settings.flat()[key])},{typed(other)}"
    return f"{advice}, and see whether that helps", f"rcnn sweep {shlex.quote(axis)}"


def _for_placement(diagnosis: Diagnosis, map_with: MapWith) -> tuple[str, str]:
    settings, rules = diagnosis.settings, diagnosis.settings.detect
    nearby = {round(min(max(rules.nms + step, 0.1), 0.6), 2) for step in NMS_STEPS}
    trials = [("nms", value) for value in nearby - {rules.nms}]
    trials += [("vote", 0.5)] if rules.vote == 1 else []
    gain, key, value = max(
        (map_with(rules.model_copy(update={key: value})) - diagnosis.map, key, value)
        for key, value in trials
    )
    if gain >= WORTH_SAYING:
        change = "Box voting" if key == "vote" else "Another threshold for NMS"
        return f"{change} gains {100 * gain:.1f} points here", f"--set detect.{key}={value}"
    if not settings.is_fast and not settings.bbox.enabled:
        return _sweep("Switch box regression on", settings, "bbox.enabled", True)
    return "Other NMS settings gain nothing here. Tighten the labels, and add more.", ""


def _for_background(settings: Settings) -> tuple[str, str]:
    if settings.is_fast:
        regions = 2 * settings.train.regions
        return _sweep("Show the head more background", settings, "train.regions", regions)
    if settings.head.method == "softmax":
        return _sweep("Score with SVMs, which mine hard negatives", settings, "head.method", "svm")
    return _sweep("Mine negatives once more", settings, "svm.passes", settings.svm.passes + 1)


def _for_confusion(settings: Settings) -> tuple[str, str]:
    backbone = settings.features.backbone
    if backbone.startswith("vit_small_patch14_dinov2") and not settings.features.backbone_is_file:
        advice = "Try a larger backbone, at four times the time"
        return _sweep(advice, settings, "features.backbone", backbone.replace("small", "base"))
    return "Label more of both classes, or merge them with data.rename.", ""


def _for_recall(diagnosis: Diagnosis) -> tuple[str, str]:
    settings, (_, recalls) = diagnosis.settings, diagnosis.recall_by_count()
    if recalls[-1] > diagnosis.recall_at(diagnosis.overlap) + 0.02:
        return _sweep("Keep more of them", settings, "propose.top", 3 * settings.propose.top)
    if settings.trains_rpn and (smallest := min(settings.rpn.sizes)) > 1:
        sizes = smallest // 2, *settings.rpn.sizes
        return _sweep("Add smaller anchors", settings, "rpn.sizes", sizes)
    return _searching_more(settings)


def _searching_more(settings: Settings) -> tuple[str, str]:
    if settings.propose.method == "selective-search" and settings.propose.mode != "quality":
        return _sweep("Search more thoroughly", settings, "propose.mode", "quality")
    return MORE_LABELS


def _for_small(settings: Settings, detail: int) -> tuple[str, str]:
    if settings.features.method == "warp":  # which enlarges them anyway, once they are proposed
        if top := settings.propose.top:
            advice = "They come late among the proposals, so keep more"
            return _sweep(advice, settings, "propose.top", 3 * top)
        return _searching_more(settings)
    if sides := settings.maps.short_sides:
        return _sweep("Enlarge the images", settings, "maps.short_sides", (max(sides) * 3 // 2,))
    if detail < MAX_DETAIL:
        present = settings.model_copy(update={"images": Images(detail=detail)})
        advice = "Raise the pixels, and with them the time"
        return _sweep(advice, present, "images.detail", min(2 * detail, MAX_DETAIL))
    return "Cut the photos into tiles, so that the objects are larger in each.", ""


def _rare_classes(diagnosis: Diagnosis, examples: Mapping[str, int]) -> Finding:
    """They cost what they would gain by doing as well as the others."""
    aps = {name: diagnosis.ap(each) for name, each in diagnosis.scored.items()}
    rare = sorted(
        (name for name in aps if examples.get(name, 0) < FEW_EXAMPLES), key=aps.__getitem__
    )
    others = [ap for name, ap in aps.items() if name not in rare]
    usual = sum(others) / len(others) if others else 1
    named = ", ".join(f"“{name}” has {examples.get(name, 0)}" for name in rare[:3])
    return Finding(
        sum(max(usual - aps[name], 0) for name in rare) / len(aps),
        "Some classes have few examples",
        f"Among the training objects, {named}.",
        f"Label at least {FEW_EXAMPLES} of each.",
    )
