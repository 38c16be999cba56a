"""The few things that cost a detector most, in plain words, each with something to try."""

import shlex
from collections.abc import Callable, Mapping
from typing import NamedTuple

from rcnn.evaluation.diagnosis.false_positives import BG, LOC, OTH, SIM
from rcnn.evaluation.diagnosis.figures import SMALL, Diagnosis
from rcnn.evaluation.diagnosis.remedies import TILES, Remedy, change, for_recall, for_small_objects
from rcnn.settings import Detect, Settings
from rcnn.settings.fields import as_typed, names_a_file

SHOWN = 3
WORTH_SAYING = 0.005  # of mAP
FEW_EXAMPLES = 30
NMS_STEPS = -0.1, 0.1
MORE_LABELS = "Label more images like those that the detector gets wrong.", ""

MapWith = Callable[[Detect], float]
"""A function that returns the mAP of the same scored boxes under other NMS and voting settings."""


class Finding(NamedTuple):
    """One kind of error, with advice. `option` is the flag or command that follows the advice."""

    cost: float  # in mAP
    title: str
    text: str
    advice: str
    option: str = ""


def findings(
    diagnosis: Diagnosis, examples: Mapping[str, int], detail: int, map_with: MapWith
) -> list[Finding]:
    """Return the kinds of error that cost the most mAP, the costliest first.

    `examples` counts each class's training objects. The costs overlap, so they do not add up.

    Only a setting whose gain `map_with` has measured is offered as `--set`. Any other is offered as
    a sweep, which measures it and changes nothing.
    """
    settings = diagnosis.settings
    recalls = {name: diagnosis.recall_at(diagnosis.min_iou, name) for name in diagnosis.scored}
    worst = min(recalls, key=recalls.__getitem__)
    misplaced = diagnosis.gain_without_errors(LOC)
    is_capped = diagnosis.recall_by_count()[1][-1] > diagnosis.recall_at(diagnosis.min_iou) + 0.02
    found = [
        Finding(
            misplaced,
            "Boxes are badly placed",
            "These detections are on an object of the right class, but have too little IoU with "
            "it or duplicate a better detection.",
            *(_for_placement(diagnosis, map_with) if misplaced >= WORTH_SAYING else MORE_LABELS),
        ),
        Finding(
            diagnosis.gain_without_errors(BG),
            "Background is taken for objects",
            "Check the most confident mistakes below: any that shows the class is a missing label.",
            *_for_background(settings),
        ),
        Finding(
            diagnosis.gain_without_errors(SIM, OTH),
            "Classes are confused",
            "".join(
                f"Most often “{actual}” is detected as “{said}”, in {count} of the top detections."
                for (said, actual), count in diagnosis.confusions()[:1]
            ),
            *_for_confusion(settings),
        ),
        Finding(
            diagnosis.gain_without_uncovered(),
            "Proposals miss objects",
            f"Their recall is lowest for “{worst}”, where they miss {1 - recalls[worst]:.0%}.",
            *_first_of(for_recall(settings, detail, is_capped)),
        ),
        Finding(
            diagnosis.gain_without_small(),
            "Small objects are missed",
            f"The smallest {SMALL}% of each class's objects are found less well than the rest.",
            *_first_of(for_small_objects(settings, detail)),
        ),
        _rare_classes(diagnosis, examples),
    ]
    return [each for each in sorted(found, reverse=True)[:SHOWN] if each.cost >= WORTH_SAYING]


def _first_of(remedies: list[Remedy]) -> tuple[str, str]:
    """Return the advice of the best remedy, and the sweep that would measure it."""
    if not remedies:
        return TILES, ""
    advice, key, *values = remedies[0]
    typed = (f"[{as_typed(v)}]" if isinstance(v, tuple) else as_typed(v) for v in values)
    axis = f"{key}={','.join(typed)}"
    return f"{advice}, and see whether that helps", f"rcnn sweep {shlex.quote(axis)}"


def _sweep(advice: str, settings: Settings, key: str, suggested: object) -> tuple[str, str]:
    return _first_of([change(advice, settings, key, suggested)])


def _for_placement(diagnosis: Diagnosis, map_with: MapWith) -> tuple[str, str]:
    """Try nearby NMS thresholds and box voting, and advise the best if its gain is worthwhile."""
    settings, rules = diagnosis.settings, diagnosis.settings.detect
    nearby = {round(min(max(rules.nms + step, 0.1), 0.6), 2) for step in NMS_STEPS}
    trials = [("nms", value) for value in nearby - {rules.nms}]
    trials += [("vote", 0.5)] if rules.vote == 1 else []
    gain, key, value = max(
        (map_with(rules.model_copy(update={key: value})) - diagnosis.map, key, value)
        for key, value in trials
    )
    if gain >= WORTH_SAYING:
        remedy = "Box voting" if key == "vote" else "Another NMS threshold"
        return f"{remedy} gains {100 * gain:.1f} points here", f"--set detect.{key}={value}"
    if "bbox.enabled" in settings and not settings.bbox.enabled:
        return _sweep("Switch box regression on", settings, "bbox.enabled", True)
    return "Other NMS settings gain nothing here. Tighten the labels, and add more.", ""


def _for_background(settings: Settings) -> tuple[str, str]:
    if "train.regions" in settings:
        regions = 2 * settings.train.regions
        return _sweep("Sample more RoIs per image", settings, "train.regions", regions)
    if "svm.passes" not in settings:
        return _sweep("Score with SVMs, which mine hard negatives", settings, "head.method", "svm")
    return _sweep("Add a pass of hard mining", settings, "svm.passes", settings.svm.passes + 1)


def _for_confusion(settings: Settings) -> tuple[str, str]:
    if "fine.trains" in settings and settings.fine.trains:
        return (
            "A transformer tells classes apart better, at fewer frames a second",
            "--recipe faster",
        )
    backbone = settings.features.backbone
    if backbone.startswith("vit_small_patch14_dinov2") and not names_a_file(
        "features.backbone", backbone
    ):
        advice = "Try a larger backbone, which takes four times as long"
        return _sweep(advice, settings, "features.backbone", backbone.replace("small", "base"))
    return "Label more of both classes, or merge them with data.rename.", ""


def _rare_classes(diagnosis: Diagnosis, examples: Mapping[str, int]) -> Finding:
    """Report the rare classes. Their cost is the gain if they reached the others' mean AP."""
    aps = {name: diagnosis.ap(each) for name, each in diagnosis.scored.items()}
    rare = [name for name in aps if examples.get(name, 0) < FEW_EXAMPLES]
    rare.sort(key=aps.__getitem__)
    others = [ap for name, ap in aps.items() if name not in rare]
    usual = sum(others) / len(others) if others else 1
    named = ", ".join(f"“{name}” has {examples.get(name, 0)}" for name in rare[:3])
    return Finding(
        sum(max(usual - aps[name], 0) for name in rare) / len(aps),
        "Some classes have few examples",
        f"Among the training objects, {named}.",
        f"Label at least {FEW_EXAMPLES} of each.",
    )
