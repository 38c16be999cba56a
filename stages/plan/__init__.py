"""From settings to stages. This package is the one place that knows which detector a run trains.

    R-CNN         propose → [finetune] → extract → train-svm, train-bbox → detect
    SPPnet        propose → extract → [finetune] → train-svm, train-bbox → detect
    Fast R-CNN    propose → [extract] → train → detect
    Faster R-CNN  [extract] → train → propose → detect
    Segmentation  propose → extract → train-overlap → segment

`evaluate` and `report` follow each. Where a choice makes a setting idle, the plan withholds it from
the steps. The settings that they still read are those in force. Planning reads no file.
"""

from dataclasses import replace
from functools import partial, reduce
from itertools import combinations
from typing import NamedTuple, get_args

from rcnn.errors import RcnnError
from rcnn.settings import FIELDS, Settings
from rcnn.settings.fields import as_typed
from stages.detect.steps import ImageDetections, ModelFolder, ResultFiles
from stages.engine.records import Step
from stages.engine.stage import Stage
from stages.evaluate.steps import BoxMetrics, CocoResults, Submission
from stages.plan import fast_rcnn, rcnn_and_sppnet, segmenter, two_stream
from stages.plan.common import Parts, evaluate_stage, lender_of, report_stage
from stages.report.steps import SOME_OF_TRAIN, BoxReport, Heading
from stages.train.steps import TrainNetwork, TrainSvms

WITHOUT = {
    "finetune": "finetune.enabled=true adds it to R-CNN and SPPnet",
    "extract": "a backbone that trains has no feature cache",
}


class Plan(NamedTuple):
    """The stages in the order that they run. A segmenter has no `parts` and no `results`."""

    stages: list[Stage]
    in_force: Settings  # It holds only the settings that are read, as the stages get them.
    parts: Parts | None = None
    results: ResultFiles | None = None

    def named(self, target: str) -> list[Stage]:
        """Return the stage of that name. Where there is no `train`, that means every `train-*`."""
        by_name = {stage.name: stage for stage in self.stages}
        family = [stage for name, stage in by_name.items() if name.startswith(f"{target}-")]
        if found := [by_name[target]] if target in by_name else family:
            return found
        reason = WITHOUT.get(target) if self.parts else "this run segments"
        raise RcnnError(
            f"With these settings there is no {target} stage{f': {reason}' if reason else ''}. "
            f"The stages are: {', '.join(by_name)}."
        )


def plan(chosen: Settings, detail: int = 1, recipe: str = "") -> Plan:
    """Plan a run. `detail` is the value of `images.detail`, and the `recipe` is only shown."""
    settings, heading = chosen.resolved(detail), partial(Heading.of, recipe, chosen, detail)
    if settings.segment.enabled:
        return Plan(*segmenter.stages(settings, heading))
    if settings.is_two_stream:
        parts = two_stream.parts(settings)
    else:
        parts = (fast_rcnn if settings.is_fast else rcnn_and_sppnet).parts(settings)
    own, scores, lender = parts.settings.without("segment.features"), parts.scores, lender_of(parts)

    detections = ImageDetections(own, scores, parts.calibration)
    heads = [*scores.head, *filter(None, [parts.calibration])]
    backbones = [parts.backbone, *filter(None, [parts.fine_backbone])]
    model = ModelFolder(own, detections, backbones, heads, settings, ("fold",), lender)
    results = ResultFiles(own, detections)
    detect = Stage("detect", [scores, detections], parts.setup, [model, results])

    metrics = BoxMetrics(own, results)
    submission = [Submission(results)] if settings.evaluate.metric == "ilsvrc" else []
    evaluate = evaluate_stage(own, metrics, [CocoResults(results), *submission], lender)
    stages = [*parts.stages, detect, evaluate]

    earlier = (step for stage in parts.stages for step in stage.steps)
    trained: list[Step] = [step for step in earlier if isinstance(step, TrainNetwork | TrainSvms)]
    negatives = parts.svms or replace(scores, split=SOME_OF_TRAIN)
    page = BoxReport(heading(own, stages), metrics, parts.proposals, trained, negatives)
    setup = [negatives] if settings.report.pictures and not parts.svms else []
    return Plan([*stages, report_stage(page, setup)], page.heading.in_force, parts, results)


def why_idle(settings: Settings, key: str) -> str:
    """Name the one or two choices that leave a setting unread, by planning with other choices."""
    if settings.fine.trains and key in plan(settings.with_value("fine.trains", False)).in_force:
        return f"fine.trains=true, which runs only fine.backbone={settings.fine.backbone}"
    if settings.is_two_stream and key in plan(settings.with_value("fine.backbone", "")).in_force:
        return f"fine.backbone={settings.fine.backbone}"
    now, switches = settings.flat(), (k for k in FIELDS if k.endswith((".method", ".enabled")))
    choices = ((k, v) for k in switches for v in get_args(FIELDS[k].annotation) or (False, True))
    others = [(switch, value) for switch, value in choices if value != now[switch]]
    others.sort(key=lambda choice: choice[0].split(".")[0] != key.split(".")[0])
    for changes in (*combinations(others, 1), *combinations(others, 2)):
        if key in plan(reduce(lambda s, each: s.with_value(*each), changes, settings)).in_force:
            return " and ".join(f"{switch}={as_typed(now[switch])}" for switch, _ in changes)
    return "the other settings"
