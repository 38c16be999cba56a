"""The few things that cost a detector most, in plain words, each with a setting to try."""

from collections.abc import Mapping
from typing import NamedTuple

from rcnn.analysis.diagnosis import SMALL, Diagnosis
from rcnn.analysis.errors import BG, LOC, OTH, SIM
from rcnn.settings import Settings

SHOWN = 3
WORTH_SAYING = 0.005  # of mAP
FEW_EXAMPLES = 30


class Finding(NamedTuple):
    cost: float  # in mAP
    title: str
    text: str
    advice: str
    option: str = ""


def findings(diagnosis: Diagnosis, examples: Mapping[str, int], detail: int) -> list[Finding]:
    """`examples` counts each class's training objects. The costs overlap, so they do not add up."""
    settings = diagnosis.settings
    recalls = {name: diagnosis.recall_at(diagnosis.overlap, name) for name in diagnosis.scored}
    worst = min(recalls, key=recalls.__getitem__)
    found = [
        Finding(
            diagnosis.gain_without_errors(LOC),
            "Boxes are badly placed",
            "They are on the right kind of object, but cover too much or too little of it, or "
            "repeat a better box.",
            *_for_placement(settings),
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


def _for_placement(settings: Settings) -> tuple[str, str]:
    if not settings.is_fast and not settings.bbox.enabled:
        return "Switch box regression on", "--set bbox.enabled=true"
    if settings.detect.vote == 1:
        return "Average each box with those that it suppresses", "--set detect.vote=0.5"
    if not settings.trains_rpn:
        return "Learn the proposals and the boxes together", "--recipe faster"
    return (
        "Suppress more of the overlapping boxes",
        f"--set detect.nms={0.75 * settings.detect.nms:.2f}",
    )


def _for_background(settings: Settings) -> tuple[str, str]:
    if settings.is_fast:
        return "Show the head more background", f"--set train.regions={2 * settings.train.regions}"
    if settings.head.method == "softmax":
        return "Score with SVMs, which mine hard negatives", "--set head.method=svm"
    return "Mine negatives once more", f"--set svm.passes={settings.svm.passes + 1}"


def _for_confusion(settings: Settings) -> tuple[str, str]:
    if "dinov2" not in settings.features.backbone:
        return "Use a backbone that tells classes apart better", "--recipe faster"
    if "small" in settings.features.backbone:
        larger = settings.features.backbone.replace("small", "base")
        return "Use a larger backbone, at four times the time", f"--set features.backbone={larger}"
    return "Label more of both classes, or merge them with data.rename.", ""


def _for_recall(diagnosis: Diagnosis) -> tuple[str, str]:
    settings, (_, recalls) = diagnosis.settings, diagnosis.recall_by_count()
    if recalls[-1] > diagnosis.recall_at(diagnosis.overlap) + 0.02:
        return "Keep more of them", f"--set propose.top={3 * settings.propose.top}"
    if settings.trains_rpn:
        sizes = max(min(settings.rpn.sizes) // 2, 1), *settings.rpn.sizes
        return "Add smaller anchors", f"--set rpn.sizes={','.join(map(str, sizes))}"
    if settings.propose.method == "selective-search" and settings.propose.mode != "quality":
        return "Search more thoroughly", "--set propose.mode=quality"
    return "Learn the proposals", "--recipe faster"


def _for_small(settings: Settings, detail: int) -> tuple[str, str]:
    if settings.features.method == "warp":  # which enlarges them anyway, once they are proposed
        if top := settings.propose.top:
            return (
                "They come late among the proposals, so keep more",
                f"--set propose.top={3 * top}",
            )
        return "Search for them more thoroughly", "--set propose.mode=quality"
    if sides := settings.maps.short_sides:
        larger = f"maps.short_sides={max(sides) * 3 // 2} --set maps.long_side=0"
        return "Enlarge the images", f"--set {larger}"
    return "Double the pixels, and with them the time", f"--set images.detail={min(2 * detail, 16)}"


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
