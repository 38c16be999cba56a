"""The plans of `fast` and `faster`, whose network learns from two streams of frozen maps."""

from dataclasses import replace

from rcnn.settings import Settings
from stages.detect.steps import TruncatedSvd, TwoStreamScores
from stages.engine.inputs import ALL_IMAGES, HELD_OUT, Split
from stages.engine.records import Step
from stages.engine.stage import Stage
from stages.extract.backbone import FineBackbone, PretrainedBackbone
from stages.extract.steps import MirroredViews, StreamMaps, TrainingMaps
from stages.plan.common import Parts, calibrated, given_proposals, propose_stage, training_stage
from stages.propose.steps import OwnRpn, Proposals, TopProposals
from stages.train.steps import TrainNetwork, TwoStreamTraining

IDLE = (
    *("maps.long_side", "head.shared_boxes", "head.targets", "train.background_overlap"),
    *("rpn.sizes", "rpn.ratios", "rpn.ignore_border", "rpn.anchors"),
    *("rpn.positive_overlap", "rpn.negative_overlap", "rpn.min_side", "rpn.candidates"),
    "rpn.train_*",
)


def parts(settings: Settings) -> Parts:
    """Plan the training on given proposals, or else together with an RPN."""
    own = settings.without(*IDLE, *() if settings.trains_rpn else ("rpn.*",))
    own = own if own.fine.trains else own.without("train.pretrained_factor")
    maps = StreamMaps.of(own, PretrainedBackbone.of(own), FineBackbone.of(own))
    semantic, fine = maps.semantic, maps.fine
    mirrored = MirroredViews(own, fine) if own.train.flip else None
    extract = Stage("extract", [maps, *filter(None, [mirrored])])
    stages, given = [extract], None
    if not settings.trains_rpn:
        first, given = given_proposals(own)
        stages = [first, replace(extract, after=first.steps)]

    task, images = TwoStreamTraining(own), TrainingMaps(maps, mirrored)
    final = TrainNetwork("train", task, semantic, images, given, trains_backbone=False)
    final = final.with_pause() if own.head.calibrate else final
    stages.append(training_stage(final))

    def proposals(trained: TrainNetwork, split: Split) -> TopProposals:
        return given or TopProposals(own, Proposals(OwnRpn(own, trained, maps), split))

    top = proposals(final, ALL_IMAGES)
    stages += [] if given else [propose_stage("propose", top)]
    svd: list[Step] = [TruncatedSvd(own, final)] if own.detect.svd else []
    scoring = own.without("propose.top") if given else own
    scores = TwoStreamScores(scoring, maps, top, svd or [final], runs_rpn=not given)
    parts = Parts(own, stages, top, semantic, scores, svd, fine_backbone=fine)
    if not (paused := final.resumes):
        return parts
    rois = proposals(paused, HELD_OUT)
    held_out = replace(scores, proposals=rois, head=[paused], split=HELD_OUT)
    return calibrated(parts, held_out, svd if given else [*svd, rois.stored])
