"""The plans of R-CNN and SPPnet, whose heads are linear functions of fixed features."""

from dataclasses import replace

from rcnn.settings import Settings
from stages.detect.steps import IN_FOLDS, PLACE_IN_TRAINING, LinearScores
from stages.engine.inputs import HELD_OUT, PIXELS
from stages.engine.records import Step
from stages.engine.stage import Stage
from stages.extract import steps as extract
from stages.extract.backbone import PretrainedBackbone, Weights
from stages.plan.common import Parts, calibrated, given_proposals, training_stage
from stages.propose.steps import TopProposals
from stages.train.steps import Finetuning, TrainNetwork, TrainRegressors, TrainSvms

FITTING_BOXES = "bbox.ridge", "bbox.shared_ridge", "bbox.overlap", "bbox.max_pairs", "bbox.norm"
Features = tuple[list[Stage], TrainNetwork, extract.Regions]


def parts(settings: Settings) -> Parts:
    """Plan the features in R-CNN's way or in SPPnet's, and then the heads that both share."""
    if settings.head.method == "svm":  # Its folds calibrate it.
        settings = settings.without("head.calibrate")
    propose, proposals = given_proposals(settings)
    features = _warped if settings.features.method == "warp" else _pooled
    stages, tuning, regions = features(settings, propose, proposals)
    backbone = tuning.backbone if settings.finetune.enabled else tuning.start

    own = settings.without("detect.svd", *() if settings.bbox.enabled else FITTING_BOXES)
    train_bbox = Stage("train-bbox", [regressors := TrainRegressors(own, regions)])
    unlabelled = regions
    if isinstance(regions, extract.RegionsOfWarps):  # A test image's objects are not extracted.
        unlabelled = replace(regions, objects=None)
    if settings.head.method == "softmax":
        scores = LinearScores(own.without("detect.min_score"), unlabelled, [tuning, regressors])
        parts = Parts(own, [*stages, train_bbox], proposals, backbone, scores)
        if not (paused := tuning.resumes):
            return parts
        seen_by_paused, setup = _through(paused.backbone, unlabelled)
        held_out = LinearScores(scores.settings, seen_by_paused, [paused, regressors], HELD_OUT)
        return calibrated(parts, held_out, setup)

    stages += [Stage("train-svm", [svms := TrainSvms(own, regions)]), train_bbox]
    scores = LinearScores(own.without("detect.min_probability"), unlabelled, [svms, regressors])
    held_out = replace(scores, split=IN_FOLDS, place=PLACE_IN_TRAINING)
    return calibrated(Parts(own, stages, proposals, backbone, scores, svms=svms), held_out)


def _through(backbone: Weights, regions: extract.Regions) -> tuple[extract.Regions, list[Step]]:
    """Return the held-out images' regions as another backbone sees them, and the steps needed."""
    if isinstance(regions, extract.RegionsOfMaps):
        return replace(regions, fully_connected=extract.FcOnRegions(backbone)), []
    warps = replace(regions.features.warps, backbone=backbone)
    features = replace(regions.features, warps=warps, split=HELD_OUT)
    return extract.RegionsOfWarps(features), [features]


def _paused_to_calibrate(step: TrainNetwork, settings: Settings) -> TrainNetwork:
    return step.with_pause() if "head.calibrate" in settings and settings.head.calibrate else step


def _warped(settings: Settings, propose: Stage, proposals: TopProposals) -> Features:
    """R-CNN fine-tunes the whole network first, and stores features for every region."""
    backbone: Weights = PretrainedBackbone.of(settings)
    task, stages = Finetuning(settings.without("pooling.*")), [propose]
    tuning = TrainNetwork("finetune", task, backbone, PIXELS, proposals)
    tuning = _paused_to_calibrate(tuning, settings)
    if settings.finetune.enabled:
        backbone, stages = tuning.backbone, [propose, training_stage(tuning)]
    warps = extract.Warping.of(settings, backbone)
    steps = extract.ProposalFeatures(warps, proposals), extract.ObjectFeatures(warps)
    return [*stages, Stage("extract", steps)], tuning, extract.RegionsOfWarps(*steps)


def _pooled(settings: Settings, propose: Stage, proposals: TopProposals) -> Features:
    """SPPnet stores each image's maps first, and fine-tunes only the fully connected layers."""
    backbone: Weights = PretrainedBackbone.of(settings)
    maps = extract.FeatureMaps(extract.WholeImages.of(settings, backbone))
    task = Finetuning(settings.without(*extract.WARP, "finetune.unfreeze"))
    tuning = TrainNetwork("finetune", task, backbone, maps, proposals)
    tuning = _paused_to_calibrate(tuning, settings)
    stages = [propose, Stage("extract", [maps], after=propose.steps)]
    if settings.finetune.enabled:
        backbone, stages = tuning.backbone, [*stages, training_stage(tuning)]
    layers = extract.FcOnRegions(backbone) if settings.features.reads_fc else None
    if not layers and settings.pooling.method != "max":
        settings = settings.without("pooling.offset")
    return stages, tuning, extract.RegionsOfMaps(settings, maps, proposals, layers)
