"""The plans of Fast R-CNN and of Faster R-CNN, which is the same with an RPN of its own."""

from dataclasses import replace

from rcnn.settings import Settings
from stages.detect.steps import FastRCNNScores, TruncatedSvd
from stages.engine.inputs import ALL_IMAGES, HELD_OUT, IS_HELD_OUT, PIXELS, TRAIN
from stages.engine.records import Step
from stages.engine.stage import Stage
from stages.extract.backbone import PretrainedBackbone
from stages.extract.steps import FeatureMaps, Maps, WholeImages
from stages.plan.common import Parts, calibrated, given_proposals, propose_stage, training_stage
from stages.propose.steps import OwnRpn, Proposals, TopProposals
from stages.train.steps import FastRCNNPhase, TrainNetwork

HEAD_TRAINING = (
    *("train.regions", "train.foreground*", "train.background*", "train.dropout"),
    *("train.box_weight", "head.targets", "rpn.train_*", "rpn.nms", "rpn.min_side"),
)
FINE_STREAM = "fine.architecture", "fine.pixels", "fine.growth", "fine.width"


def parts(settings: Settings) -> Parts:
    """Plan the training in one stage or in four, on cached maps unless the backbone trains."""
    idle = {
        "fine.backbone": bool(settings.fine.backbone),  # An empty one is what chooses this plan.
        "rpn.*": not settings.trains_rpn,
        "head.blocks": not settings.head.neck,
        "head.width": settings.features.layer == "fc7",
        "maps.int8": bool(settings.train.unfreeze),
    }
    own, stages = settings.without(*FINE_STREAM, *filter(idle.get, idle)), []
    pretrained = PretrainedBackbone.of(own)
    cached = None if own.train.unfreeze else FeatureMaps(WholeImages.of(own, pretrained))

    def train(
        name: str, given: TopProposals | None, head: bool = True, after: TrainNetwork | None = None
    ) -> TrainNetwork:
        """Add a stage that trains the head on `given` proposals, or else the RPN as well."""
        learning = own.without("maps.int8", "rpn.candidates", *() if head else HEAD_TRAINING)
        task, start = FastRCNNPhase(learning, head, after), after.backbone if after else pretrained
        step = TrainNetwork(name, task, start, cached or PIXELS, given, not cached and not after)
        if own.head.calibrate:
            step = step.with_pause() if name == "train" else replace(step, held_out=IS_HELD_OUT)
        stages.append(training_stage(step))
        return step

    def propose(name: str, trained: TrainNetwork) -> TopProposals:
        """Add a stage that runs the RPN. Under another name, it serves training alone."""
        limits, split = own.without("rpn.train_*"), ALL_IMAGES
        if name != "propose":
            limits, split = own.without("rpn.candidates", "propose.top"), TRAIN
        top = TopProposals(limits, Proposals(OwnRpn(limits, trained, maps_of(trained)), split))
        stages.append(propose_stage(name, top))
        return top

    def maps_of(trained: TrainNetwork) -> Maps:
        return cached or WholeImages.of(own, trained.backbone)

    if not settings.trains_rpn:
        first, proposals = given_proposals(own)
        stages += [first, Stage("extract", [cached], after=first.steps)] if cached else [first]
        final = train("train", proposals)
    else:
        stages += [Stage("extract", [cached])] if cached else []
        if own.rpn.schedule == "joint":
            final = train("train", None)
        else:  # These are the four steps of Faster R-CNN's section 3.2.
            second = train("train-2", propose("propose-1", train("train-1", None, head=False)))
            third = train("train-3", None, head=False, after=second)
            final = train("train", propose("propose-3", third), after=third)
        proposals = propose("propose", final)

    svd: list[Step] = [TruncatedSvd(own, final)] if own.detect.svd else []
    scores = FastRCNNScores(own, maps_of(final), proposals, svd or [final])
    parts = Parts(own, stages, proposals, final.backbone, scores, svd)
    if not (paused := final.resumes):
        return parts
    rois, setup = proposals, svd
    if settings.trains_rpn:
        rpn = OwnRpn(own.without("rpn.train_*"), paused, maps_of(paused))
        rois = replace(proposals, stored=Proposals(rpn, HELD_OUT))
        setup = [*svd, rois.stored]
    return calibrated(parts, FastRCNNScores(own, maps_of(paused), rois, [paused], HELD_OUT), setup)
