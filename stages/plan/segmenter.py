"""The plan of a run that labels pixels."""

from collections.abc import Callable
from functools import partial

from rcnn.settings import Segment, Settings
from stages.detect.steps import ModelFolder
from stages.engine.stage import Stage
from stages.extract.backbone import PretrainedBackbone
from stages.extract.steps import FeatureMaps, Warping, WholeImages
from stages.plan.common import evaluate_stage, report_stage
from stages.propose.steps import ProposalMasks, Search, TopProposals
from stages.report.steps import Heading
from stages.segmentation import steps


def stages(settings: Settings, heading: Callable[..., Heading]) -> tuple[list[Stage], Settings]:
    """Return the stages, and the settings in force."""
    own = settings.without("data.partly_*", "finetune.*", "rpn.*", "detect.*", "report.similar")
    backbone, masks = PretrainedBackbone.of(own), ProposalMasks(Search(own))
    proposals = TopProposals(own, masks)
    features: FeatureMaps | steps.MaskedFeatures = FeatureMaps(WholeImages.of(own, backbone))
    if own.features.method == "warp":
        features = steps.MaskedFeatures(Warping.of(own, backbone), proposals)
    regions = steps.MaskedRegions(own, proposals, features)
    training = steps.TrainOverlaps(own, regions)
    superpixels = steps.SuperpixelLabels(own, training, regions)
    others = tuple(f"{name}." for name in Segment.FEATURES if name != own.segment.features)
    model = ModelFolder(own, superpixels, [backbone], [training], settings, others)
    labels = steps.LabelMaps(own, superpixels, proposals)
    earlier = [
        Stage("propose", [masks], summary=partial(steps.ceilings_summary, proposals)),
        Stage("extract", [features], after=[masks]),
        Stage("train-overlap", [training]),
        Stage("segment", [superpixels], outputs=[model, labels]),
        evaluate_stage(own, metrics := steps.PixelMetrics(labels)),
    ]
    page = steps.SegmentReport(heading(own, earlier), metrics, labels)
    return [*earlier, report_stage(page)], page.heading.in_force
