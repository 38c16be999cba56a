"""The stages that several plans have, and what a detector's plan hands to `detect`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from rcnn.settings import Settings
from stages.detect.steps import Calibration, Scores
from stages.engine.records import Output, Step
from stages.engine.stage import Stage
from stages.evaluate.steps import CopiedFile, refuse_trained_images
from stages.extract.backbone import Weights
from stages.propose.steps import (
    BorrowedRpn,
    MatFiles,
    Proposals,
    Search,
    TopProposals,
    recall_summary,
)
from stages.train.steps import LossLog, TrainNetwork, TrainSvms


class Parts(NamedTuple):
    """What differs between the four detectors. The rest of their plans follows from it."""

    settings: Settings  # Those that its choices make idle are gone.
    stages: list[Stage]  # These come before `detect`.
    proposals: TopProposals
    backbone: Weights
    scores: Scores
    setup: Sequence[Step] = ()  # These are the first steps of `detect`.
    svms: TrainSvms | None = None
    calibration: Calibration | None = None
    fine_backbone: Weights | None = None


def calibrated(parts: Parts, held_out: Scores, setup: Sequence[Step] = ()) -> Parts:
    """Add the calibration on those scores, which need the steps in `setup`."""
    sigmoids = Calibration(parts.settings, held_out, held_out.split)
    return parts._replace(setup=[*setup, held_out, sigmoids], calibration=sigmoids)


def given_proposals(settings: Settings) -> tuple[Stage, TopProposals]:
    """Plan the proposals that need no training in this run."""
    method: Search | MatFiles | BorrowedRpn = Search(settings)
    if settings.propose.method in ("mat", "rpn"):
        method = (MatFiles if settings.propose.method == "mat" else BorrowedRpn).of(settings)
    proposals = TopProposals(settings.without("rpn.*"), Proposals(method))
    stage = propose_stage("propose", proposals)
    if isinstance(method, BorrowedRpn):
        stage = replace(stage, check=method.refuse_to_replace)
    return stage, proposals


def lender_of(parts: Parts) -> Path | None:
    """Return the place of the model whose RPN the detector borrows, if it borrows one."""
    method = parts.proposals.stored.method
    return method.path if isinstance(method, BorrowedRpn) else None


def propose_stage(name: str, proposals: TopProposals) -> Stage:
    return Stage(name, [proposals.stored], summary=partial(recall_summary, proposals))


def training_stage(step: TrainNetwork) -> Stage:
    log = LossLog(step, f"{step.name}-losses.csv")
    return Stage(step.name, [step], [step.resumes] if step.resumes else [], [log])


def evaluate_stage(
    settings: Settings, metrics: Step, outputs: Sequence[Output] = (), lender: Path | None = None
) -> Stage:
    """Plan `evaluate`, which refuses test images that this run or its `lender` trained on."""
    stage = Stage("evaluate", [metrics], outputs=[CopiedFile(metrics, "metrics.json"), *outputs])
    is_waived = settings.evaluate.allow_trained
    return stage if is_waived else replace(stage, check=partial(refuse_trained_images, lender))


def report_stage(page: Step, setup: Sequence[Step] = ()) -> Stage:
    return Stage("report", [page], setup, [CopiedFile(page, "report.html")])
