"""An `rcnn` or `spp` run's `extract` beside the machine's limits, and its reading likewise."""

import argparse
import os
import time
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.measure import seconds_each
from rcnn.modeling.backbones import adapt
from rcnn.modeling.features.maps import input_sizes
from stages.data.subsets import spread
from stages.extract.feature_files import open_features
from stages.extract.networks import load_weights
from stages.run import Run


def product_rate():
    matrix = np.random.default_rng(0).random((3072, 3072), np.float32)
    return 2 * len(matrix) ** 3 / seconds_each(lambda m: m @ m, [matrix] * 3)


def operations(run, sample):
    """The floating-point operations of the backbone on one image."""
    backbone, features = (
        adapt(load_weights(run.plan.parts.backbone, run.context).model).eval(),
        run.settings.features,
    )
    if features.method == "map":
        sizes = input_sizes(sample.read().shape, run.plan.in_force.maps, backbone.stride())
    else:
        sizes = [(features.size, features.size)]
    with FlopCounterMode(display=False) as counter, sdpa_kernel(SDPBackend.MATH):
        for size in sizes:
            backbone(torch.zeros(1, 3, *size))
    return counter.get_total_flops() * (1 if features.method == "map" else regions(run))


def resident_seconds(run, sample):
    """What the network alone takes for an image, on tensors that are already on its device."""
    step, features = extract_step(run), run.settings.features
    extractor = (step.images if features.method == "map" else step.warps).extractor(run.context)
    network = extractor.network
    if features.method == "map":
        sizes = input_sizes(sample.read().shape, run.plan.in_force.maps, network.facts["stride"])
        shape, batch, each = sizes[0], 1, 1
    else:
        batch, each = extractor.batch, regions(run)
        shape = batch, features.size, features.size
    pixels = network.run(lambda: network.upload(torch.randn(*shape, 3).numpy()))

    def many(count):
        network.map(lambda _: network.forward(pixels), range(count))

    return seconds_each(many, [16]) / 16 / batch * each


def regions(run):
    read = partial(run.plan.parts.proposals.read, run.context)
    return np.mean([len(read(sample)) for sample in spread(run.data.samples, 50)])


def extract_step(run):
    return run.plan.named("extract")[0].steps[0]


def bytes_a_second(read, paths):
    """From the disk: Linux is first told to forget the files."""
    for path in paths:
        with open(path, "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    started = time.perf_counter()
    for path in paths:
        read(path)
    return sum(map(os.path.getsize, paths)) / (time.perf_counter() - started)


def read_arrays(path):
    with open_features(path) as file:
        file.visit((names := []).append)
        return [file[name][()] for name in names if isinstance(file[name], h5py.Dataset)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    out = parser.parse_args().run.absolute()
    run = Run.open(out)
    timing, limit = run.context.directory.timings["extract"], product_rate()
    each = np.mean([operations(run, sample) for sample in spread(run.data.samples, 4)])
    rate = each * timing["computed"] / timing["seconds"]
    print(f"extract: {each / 1e9:.0f} GFLOP an image, at {rate / 1e9:.0f} GFLOP/s")
    print(f"an fp32 matrix product: {limit / 1e9:.0f} GFLOP/s, so {rate / limit:.0%}")

    alone = np.mean([resident_seconds(run, sample) for sample in spread(run.data.samples, 4)])
    ours = timing["seconds"] / timing["computed"]
    print(f"the network alone: {alone:.3f} s an image, {alone / ours:.0%} of extract's {ours:.3f}")

    paths = [run.context.slot(extract_step(run), s).path for s in spread(run.data.samples, 200)]
    disk, ours = (bytes_a_second(f, paths) for f in (lambda p: Path(p).read_bytes(), read_arrays))
    print(
        f"one thread reads features at {ours / 1e6:.0f} MB/s, and plain bytes at {disk / 1e6:.0f}"
    )


if __name__ == "__main__":
    main()
