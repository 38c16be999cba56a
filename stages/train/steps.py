"""The steps that learn: SVMs and box regressors on fixed features, and networks by gradients."""

import csv
from dataclasses import replace
from pathlib import Path
from typing import Any

from rcnn.data.sample import Sample
from rcnn.settings import ARCHITECTURE, Settings
from stages.engine.context import Context
from stages.engine.costs import Cost
from stages.engine.inputs import IS_HELD_OUT, LABELS, TRAIN, ImageSource
from stages.engine.records import Output, Record, Step, deferred
from stages.extract.backbone import TrainedBackbone, Weights
from stages.extract.steps import WARP, FeatureMaps, Regions, TrainingMaps
from stages.propose.steps import TopProposals

COPIES = 6  # A checkpoint holds the weights three times, and is replaced by another.
PAUSED_COPIES = 4


def training_log(step: Step, context: Context) -> dict[str, Any]:
    """Read the JSON that a training step stores beside its weights."""
    return context.slots(step)[1].read_json()


def class_summary(step: Step, context: Context) -> dict[str, Any]:
    """Return each class's figures, without the lists that only the report shows."""
    return {
        name: {key: value for key, value in figures.items() if not isinstance(value, list)}
        for name, figures in training_log(step, context).items()
    }


class TrainSvms(Step):
    """One linear SVM for each class, with mined hard negatives."""

    settings: Settings
    regions: Regions
    reads, table = ("svm.*", "features.layer"), "svms"
    files, sources, split = ("svms.safetensors", "svms-report.json"), (LABELS,), TRAIN
    compute = deferred("stages.train.svms.compute")
    summary = class_summary


class TrainRegressors(Step):
    """One ridge box regressor for each class."""

    settings: Settings
    regions: Regions
    reads, table = ("bbox.*", "features.box_layer"), "regressors"
    files, sources, split = ("regressors.safetensors", "regressors-report.json"), (LABELS,), TRAIN
    compute = deferred("stages.train.regressors.compute")
    summary = class_summary


class Finetuning(Record):
    """The task of R-CNN's network on warped regions, or of SPPnet's fc layers on its maps."""

    settings: Settings
    reads = "finetune.*", *WARP, "pooling.offset"
    make = deferred("stages.train.networks.finetuning_task")


class FastRCNNPhase(Record):
    """The task of Fast R-CNN, of Faster R-CNN, or of one of the latter's four alternating steps."""

    settings: Settings
    trains_head: bool = True
    previous: Step | None = None  # Training goes on from its layers, with the trunk frozen.
    reads = *ARCHITECTURE, "head.*", "train.*", "rpn.*", "maps.*"
    make = deferred("stages.train.networks.fast_rcnn_task")


class TwoStreamTraining(Record):
    """The task of `fast` and `faster`."""

    settings: Settings
    reads = *ARCHITECTURE, "head.*", "train.*", "rpn.schedule", "maps.short_sides", "fine.trains"
    make = deferred("stages.train.networks.two_stream_task")


class TrainNetwork(Step):
    """A task's new layers and its loss log, and the backbone too if that trains.

    A step that `pauses` stops before the schedule's end, and stores its state in place of the log.
    Images that are `held_out` are shown only by the step that `resumes` from there.
    """

    name: str
    task: Finetuning | FastRCNNPhase | TwoStreamTraining
    start: Weights
    images: FeatureMaps | TrainingMaps | ImageSource  # These are cached maps, or `PIXELS`.
    proposals: TopProposals | None  # Without them, an RPN learns to supply the regions.
    trains_backbone: bool = True
    held_out: ImageSource | None = None
    pauses: bool = False
    resumes: "TrainNetwork | None" = None
    table = "losses"
    sources, split, uses_all_ranks, runs_network = (LABELS,), TRAIN, True, True
    check = deferred("stages.train.networks.check")
    compute = deferred("stages.train.networks.compute")

    @property
    def files(self) -> tuple[str, ...]:
        second = "paused-training.safetensors" if self.pauses else "losses.json"
        return (
            "layers.safetensors",
            second,
            *["trained-backbones.safetensors"] * self.trains_backbone,
        )

    def with_pause(self) -> "TrainNetwork":
        """Return the same training in two steps, of which the first sees no held-out image."""
        held = replace(self, held_out=IS_HELD_OUT)
        return replace(held, resumes=replace(held, pauses=True))

    def estimate(self, context: Context, samples: list[Sample]) -> Cost:
        """Forecast the disk that it needs. Its time is not forecast."""
        weights = Path(self.start.at_hand(context).slot(context).path)
        return Cost(
            bytes=(COPIES + PAUSED_COPIES * bool(self.resumes))
            * weights.stat().st_size
            * self.trains_backbone
        )

    @property
    def backbone(self) -> Weights:
        """The weights that the backbone has afterwards."""
        return TrainedBackbone(self, self.start) if self.trains_backbone else self.start

    def summary(self, context: Context) -> dict[str, float]:
        """Return the loss log's last row."""
        return {name: column[-1] for name, column in training_log(self, context).items()}


class LossLog(Output):
    """A network's losses during training, as CSV."""

    training: TrainNetwork
    name: str = ""

    def write(self, context: Context, path: Path) -> None:
        log = training_log(self.training, context)
        with open(path, "w", newline="") as file:
            csv.writer(file).writerows([log, *zip(*log.values(), strict=True)])
