"""Faster R-CNN beside torchvision's: latency, steps with a trainable ResNet, and time to a mAP."""

import argparse
import tempfile
import time
from functools import partial
from pathlib import Path

import torch
from safetensors.torch import save_file

from benchmarks import torchvision_peers
from benchmarks.measure import rcnn, seconds_each
from benchmarks.torchvision_peers import as_tensor
from rcnn import Detector
from rcnn.evaluation.average_precision import score
from rcnn.inference.fast_rcnn import open_head
from rcnn.modeling import weights
from rcnn.modeling.features.maps import MapExtractor
from rcnn.modeling.postprocessing import per_class_nms
from rcnn.runtime.hardware import Hardware
from rcnn.runtime.parallel import usable_cores
from rcnn.settings.recipes import read_recipe, resolve
from rcnn.training.fast_rcnn import FastRCNNTask, Phase
from rcnn.training.loop import fit
from rcnn.training.sampling import Example
from stages.data.subsets import spread
from stages.engine.config import Config
from stages.run import Run

RESNET = read_recipe("paper-faster") | {
    "features.backbone": "resnet18",
    "features.layer": "pool4",
    "pooling.method": "align",
    "head.width": 1024,
    "rpn.width": 256,
    "rpn.ignore_border": False,
    "rpn.min_side": 0.001,
    "train.unfreeze": 2,
    "train.rate": 1e-5,
    "train.dropout": 0,
    "train.min_steps": 8,
}


def compared(what, ours, theirs):
    print(f"{what}: {ours:.3f} s against {theirs:.3f} s, {theirs / ours:.1f}×", flush=True)


def latency(run):
    images = [sample.read() for sample in spread(run.data.test, 8)]
    model = torchvision_peers.default_model()
    with torch.inference_mode():
        theirs = seconds_each(lambda image: model([as_tensor(image)]), images)
    compared("an image", seconds_each(Detector.load(run.out, "cpu"), images), theirs)


def steps(run):
    """Both decode their images, and run in fp32 from random weights."""
    settings, hardware = resolve(RESNET).resolved(1), Hardware("cpu", "fp32")
    samples, objects = spread(run.data.train, 16), run.data.objects
    model = torchvision_peers.with_resnet(settings, len(run.data.classes))
    optimiser = torch.optim.SGD(
        [p for p in model.parameters() if p.requires_grad], 1e-5, 0.9, fused=True
    )

    def their_step(pair):
        targets = [
            {"boxes": torch.tensor(b), "labels": torch.tensor(c + 1)}
            for b, c, _ in map(objects, pair)
        ]
        sum(model([as_tensor(sample.read()) for sample in pair], targets).values()).backward()
        optimiser.step()
        optimiser.zero_grad()

    their_training = seconds_each(their_step, list(zip(samples[::2], samples[1::2], strict=True)))
    with torch.inference_mode():
        model.eval()
        their_inference = seconds_each(lambda sample: model([as_tensor(sample.read())]), samples)

    pretrained = weights.build("resnet18")
    examples = [Example(s.id, s.read, partial(objects, s), None) for s in samples]
    task = FastRCNNTask(
        pretrained, examples, len(run.data.classes), settings, Phase(rpn=True), True
    )
    ours = seconds_each(lambda _: fit(task, settings.train, hardware), [0]) / task.steps
    compared("a training step of two images", ours, their_training)

    together = Hardware("cpu", "fp32", together=True)
    with tempfile.TemporaryDirectory() as folder:
        backbone, heads = Path(folder, "backbone.safetensors"), Path(folder, "heads.safetensors")
        backbone.write_bytes(weights.to_bytes(pretrained))
        save_file({name: each.contiguous() for name, each in task.new_layers().items()}, heads)
        mapper = MapExtractor(backbone, settings.maps, ["pool4"], together)
        layers = open_head(heads, settings, together, mapper.network)

        def detect(sample):
            return per_class_nms(layers.score(mapper(sample.read())), settings.detect)

        detect(samples[0])
        ours = seconds_each(detect, samples)
    compared("an inference step", ours, their_inference)


def race(run, our_epochs, their_epochs):
    """Training time and mAP on the cached maps of a run with an empty `fine.backbone`."""
    read_maps = run.plan.parts.scores.maps.reader(run.context)
    channels = read_maps(run.data.train[0]).layers["pool5"][0].shape[2]
    for epochs in their_epochs:
        peer, started = (
            torchvision_peers.OnCachedMaps(channels, run.data.classes),
            time.perf_counter(),
        )
        peer.train(run.data.train, read_maps, epochs)
        seconds = time.perf_counter() - started
        metrics = score(
            run.data.truth, peer.detect(run.data.test, read_maps), run.settings.evaluate
        )
        print(
            f"torchvision, {epochs} epochs: {seconds:.0f} s, mAP {100 * metrics['map']:.1f}",
            flush=True,
        )
    for epochs in our_epochs:
        with tempfile.TemporaryDirectory() as out:
            Config.of(run.out).save(Path(out))
            tweaks = f"--set=train.epochs={epochs}", "--set=train.min_steps=1"
            done = rcnn("evaluate", "--out", out, *tweaks)["printed"]
        train = done["stages"]["train"]
        seconds = f"{train['seconds']:.0f} s" if train["computed"] else "cached"
        print(f"ours, {epochs} epochs: {seconds}, mAP {100 * done['map']:.1f}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="a finished run of the faster recipe")
    parser.add_argument("what", choices=["latency", "steps", "race"])
    parser.add_argument("--ours", type=float, nargs="*", default=[2, 4], help="epochs to race")
    parser.add_argument("--theirs", type=float, nargs="*", default=[4])
    given = parser.parse_args()
    out = given.run.absolute()
    run = Run.open(out)
    torch.set_num_threads(usable_cores())
    {
        "latency": latency,
        "steps": steps,
        "race": partial(race, our_epochs=given.ours, their_epochs=given.theirs),
    }[given.what](run)


if __name__ == "__main__":
    main()
