"""Which stages the settings call for, in the order that they run."""

from stages.detect import Detect
from stages.detect_fast import DetectFast
from stages.detect_linear import DetectBySoftmax, DetectBySvms
from stages.evaluate_boxes import EvaluateBoxes
from stages.extract_maps import ExtractMaps
from stages.extract_warps import ExtractWarps
from stages.finetune import Finetune
from stages.propose import Propose
from stages.propose_mat import ProposeFromMat
from stages.propose_rpn import ProposeByModel, ProposeByOwnRpn
from stages.regions import Regions, RegionsOfMaps, StoredRegions
from stages.report_boxes import ReportBoxes
from stages.run import Run
from stages.segmentation.evaluate import EvaluateSegments
from stages.segmentation.extract import MaskedRegions
from stages.segmentation.propose import ProposeMasks
from stages.segmentation.report import ReportSegments
from stages.segmentation.segment import Segment
from stages.segmentation.train import TrainOverlap
from stages.stage import Stage
from stages.train import Train
from stages.train_bbox import TrainBbox
from stages.train_svm import TrainSvm

IMPORTERS = {"mat": ProposeFromMat, "rpn": ProposeByModel}


def plan(run: Run) -> list[Stage]:
    if run.settings.segment.enabled:
        train = TrainOverlap(MaskedRegions(ProposeMasks(run)))
        return ReportSegments(EvaluateSegments(Segment(train))).with_earlier()
    if run.settings.trains_rpn:
        detect = _faster(run)
    else:
        propose = IMPORTERS.get(run.settings.propose.method, Propose)(run)
        detect = (_fast if run.settings.is_fast else _linear)(run, propose)
    return ReportBoxes(EvaluateBoxes(run, detect)).with_earlier()


def _linear(run: Run, propose: Propose) -> Detect:
    """R-CNN and SPPnet."""
    settings = run.settings
    maps = ExtractMaps(run, run.pretrained, propose) if settings.features.method == "map" else None
    tuning = [Finetune(run, propose, maps)] if settings.finetune.enabled else []
    backbone = tuning[0].backbone if tuning else run.pretrained
    regions: Regions
    if maps:
        regions = RegionsOfMaps(maps, propose, backbone, *tuning)
    else:
        regions = StoredRegions(ExtractWarps(run, backbone, propose, *tuning))
    if settings.head.method == "softmax":
        return DetectBySoftmax(run, tuning[0], TrainBbox(run, regions))
    return DetectBySvms(run, TrainSvm(run, regions), TrainBbox(run, regions))


def _fast(run: Run, propose: Propose) -> Detect:
    return DetectFast(run, Train(run, _cached_maps(run, propose), propose), propose)


def _faster(run: Run) -> Detect:
    maps = _cached_maps(run)
    if run.settings.rpn.schedule == "joint":
        train = Train(run, maps, None)
    else:
        first = Train(run, maps, None, "train-1", head=False)
        second = Train(run, maps, ProposeByOwnRpn(run, first, "propose-1"), "train-2")
        third = Train(run, maps, None, "train-3", head=False, after=second)
        train = Train(run, maps, ProposeByOwnRpn(run, third, "propose-3"), after=third)
    return DetectFast(run, train, ProposeByOwnRpn(run, train))


def _cached_maps(run: Run, *needs: Stage) -> ExtractMaps | None:
    return None if run.settings.train.unfreeze else ExtractMaps(run, run.pretrained, *needs)
