"""Running the training loop for `finetune` and `train`."""

import gc
from collections.abc import Callable
from functools import cache, partial

from safetensors.torch import save

from rcnn.modeling import weights
from rcnn.modeling.backbones import with_fully_connected
from rcnn.modeling.build_fast_rcnn import from_tensors, measure
from rcnn.modeling.frozen_backbone import FrozenBackbone
from rcnn.modeling.two_stream.last_stage import LastStage
from rcnn.settings.learning import Learning
from rcnn.training.fast_rcnn import FastRCNNTask, Phase
from rcnn.training.finetuning import OnMaps, OnWarps
from rcnn.training.gradients import Rank
from rcnn.training.job import Job
from rcnn.training.loop import Task, fit, fit_and_pause
from rcnn.training.sampling import Example
from rcnn.training.two_stream.task import TwoStreamTask
from stages.cache.checkpoint import CheckpointFile
from stages.cache.store import arrays_bytes, json_bytes
from stages.engine.context import Context
from stages.engine.inputs import ImageSource
from stages.extract.networks import file_of, load_weights
from stages.extract.steps import FeatureMaps
from stages.train.steps import FastRCNNPhase, Finetuning, TrainNetwork, TwoStreamTraining

# After this share of the steps, a network is near enough to its final self to be calibrated, and
# its learning rate is still high enough to learn from the images that were held out until then.
PAUSE = 0.75
LATE_REPEATS = 3  # The held-out images then catch up, by being shown this many times as often.

LoadWeights = Callable[[], weights.Pretrained]


def check(step: TrainNetwork, context: Context) -> None:
    """Refuse a backbone that the task cannot use."""
    if isinstance(step.task, TwoStreamTraining):  # `extract` has tried its backbones.
        return
    settings = step.task.settings
    size = [settings.features.size] if "features.size" in settings else []
    backbone = FrozenBackbone(file_of(step.start, context), *size).backbone
    if isinstance(step.task, FastRCNNPhase):
        measure(backbone, settings)
    elif not size:
        with_fully_connected(backbone)


def compute(step: TrainNetwork, context: Context) -> list[bytes]:
    """Train the step's task, from its checkpoint if there is one."""
    context.release()
    pretrained = cache(partial(load_weights, step.start, context))
    task, learning = step.task.make(step, pretrained, context)

    def note(text: str) -> None:
        context.console.say(f"{step.name}: {text}")

    checkpoint = CheckpointFile(context.slot(step), saves=Rank.current().number == 0)
    steps = int(PAUSE * task.steps) if step.pauses else task.steps
    with context.console.progress(step.name, steps) as advance:
        job = Job(context.hardware.workers, advance, checkpoint, note)
        if step.pauses:
            second = arrays_bytes(fit_and_pause(task, learning, context.hardware, job, steps))
        else:
            paused = context.slots(step.resumes)[1].read_arrays() if step.resumes else None
            second = json_bytes(fit(task, learning, context.hardware, job, paused))
    layers = save({name: values.contiguous() for name, values in task.new_layers().items()})
    backbone = [weights.to_bytes(pretrained())] if step.trains_backbone else []
    del task
    gc.collect()  # A task refers to itself, and holds a network and a pool of images.
    return [layers, second, *backbone]


def finetuning_task(
    own: Finetuning, step: TrainNetwork, pretrained: LoadWeights, context: Context
) -> tuple[Task, Learning]:
    """Return the task, and the section of the settings that drives its optimiser."""
    kind = OnMaps if isinstance(step.images, FeatureMaps) else OnWarps
    task = kind(pretrained(), _examples(step, context), len(context.data.classes), own.settings)
    return task, own.settings.finetune


def fast_rcnn_task(
    own: FastRCNNPhase, step: TrainNetwork, pretrained: LoadWeights, context: Context
) -> tuple[Task, Learning]:
    """Return the task, and the section of the settings that drives its optimiser."""
    settings, train = own.settings, own.settings.train
    if own.trains_head and (ranks := Rank.current().world_size) > train.images:
        context.console.say(f"A step has too few images for {ranks} ranks. Raise train.images.")
    earlier = own.previous and context.slot(own.previous).read_arrays()
    start = from_tensors(earlier, settings) if earlier else None
    phase = Phase(rpn=not step.proposals, head=own.trains_head, start=start)
    examples, classes = _examples(step, context, train.difficult), len(context.data.classes)
    has_rpn = "rpn.width" in settings
    return FastRCNNTask(pretrained(), examples, classes, settings, phase, has_rpn), train


def two_stream_task(
    own: TwoStreamTraining, step: TrainNetwork, pretrained: LoadWeights, context: Context
) -> tuple[Task, Learning]:
    """Return the task, and the section of the settings that drives its optimiser."""
    train, classes = own.settings.train, len(context.data.classes)
    examples = _examples(step, context, train.difficult)
    last_stage = LastStage(pretrained()) if own.settings.fine.trains else None
    return TwoStreamTask(examples, classes, own.settings, not step.proposals, last_stage), train


def _examples(step: TrainNetwork, context: Context, difficult: bool = True) -> list[Example]:
    data, proposals = context.data, step.proposals
    read = data.read if isinstance(step.images, ImageSource) else step.images.reader(context)
    repeats = dict.fromkeys(data.train, 1)
    if step.held_out:
        repeats |= dict.fromkeys(data.held_out, LATE_REPEATS if step.resumes else 0)
    return [
        Example(
            sample.id,
            partial(read, sample),
            partial(data.objects, sample, difficult),
            partial(proposals.read, context, sample) if proposals else None,
            repeats[sample],
        )
        for sample in data.train
    ]
