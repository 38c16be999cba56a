"""How quickly a run's model starts and streams, and what its exported file scores.

The run must be of a detector with its own RPN. Each measure prints a row of a table.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from functools import cached_property, partial
from itertools import cycle, islice, pairwise
from pathlib import Path

import cv2
import numpy as np

from benchmarks.measure import rcnn, seconds_each
from rcnn import Detector
from rcnn.data.video import Video
from rcnn.evaluation.result_files import split_results, write_results
from rcnn.modeling.postprocessing import Candidates
from rcnn.runtime.in_onnx_runtime import onnxruntime, run_session
from rcnn.runtime.parallel import thread_map, usable_cores
from stages.data.subsets import spread
from stages.run import Run

ROUNDS = 3  # The sides of a comparison take turns so often, since a host's speed drifts.
MEASURES = "start", "accuracy", "rates", "peer"


def timed(function):
    started = time.perf_counter()
    function()
    return time.perf_counter() - started


def medians(rounds=ROUNDS, **sides):
    """Each side returns its seconds."""
    times = [[side() for side in sides.values()] for _ in range(rounds)]
    return dict(zip(sides, map(statistics.median, zip(*times, strict=True)), strict=True))


def shares(bare, other, rounds=5):
    """The other's rate as a share of the bare graph's, which runs just before and after it."""
    bares, others = [bare()], []
    for _ in range(rounds):
        others.append(other())
        bares.append(bare())
    return [sum(both) / 2 / each for both, each in zip(pairwise(bares), others, strict=True)]


def session(file, cores):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = cores
    return onnxruntime.InferenceSession(file, options)


class Measures:
    def __init__(self, given, scratch):
        self.given, self.scratch, self.run = given, scratch, Run.open(given.run.absolute())
        self.samples = self.run.data.test

    @cached_property
    def exported(self):
        rcnn("export", self.given.run, "--to", self.scratch / "model.onnx")
        return self.scratch / "model.onnx"

    def start(self):
        """The whole process of `predict` on one photo, against importing torch."""
        command = "predict", self.given.run, self.samples[0].image_path
        importing = sys.executable, "-c", "import torch, timm"
        rcnn(*command)
        ours, theirs = medians(
            5,
            ours=lambda: rcnn(*command)["seconds"],
            theirs=lambda: timed(lambda: subprocess.check_call(importing)),
        ).values()
        yield "`predict`, one photo", f"{ours:.2f} s", f"{ours / theirs:.2f} of importing torch"

    def accuracy(self):
        graph, data = session(self.exported, 1), self.run.data

        def found(sample):
            boxes, scores, labels = run_session(graph, data.read(sample))
            return sample.id, Candidates(boxes, scores, labels, np.ones(len(boxes), bool))

        results = split_results(thread_map(found, self.samples, usable_cores()), data.classes, 0)
        write_results(self.scratch / "results", data.selection.test_split, results)
        options = "--out", self.given.run, "--data", self.run.config.voc[0]
        ours = rcnn("evaluate", *options, "--results", self.scratch / "results")["printed"]
        own = json.loads((self.given.run / "metrics.json").read_text())
        ours, own = (100 * each["coco"]["ap"] for each in (ours, own))
        yield "The exported file's AP", f"{ours:.2f}", f"the run's is {own:.2f}"

    def rates(self):
        """The bare graph gets decoded pictures, and the quicker of two ways to use the cores."""
        count, cores, model = self.given.pictures, usable_cores(), self.given.run
        samples = list(islice(cycle(spread(self.samples, count)), count))
        (folder := self.scratch / "photos").mkdir()
        for number, sample in enumerate(samples):
            (folder / f"{number}{Path(sample.image_path).suffix}").symlink_to(sample.image_path)
        photos = [sample.read() for sample in samples]
        video, size = self.scratch / "clip.mp4", photos[0].shape[1::-1]
        writer = cv2.VideoWriter(str(video), cv2.VideoWriter.fourcc(*"mp4v"), 25, size)
        for photo in photos:
            writer.write(cv2.resize(photo, size)[..., ::-1].copy())
        writer.release()
        detector, apart = Detector.load(model), session(self.exported, 1)
        together = session(self.exported, cores)
        frames = [each.pixels for each in Video(video).frames()]

        def command(*arguments):
            """The time of a process on one photo stands for starting up, and is taken off."""
            whole = rcnn("predict", model, *arguments, "--csv", self.scratch / "found.csv")
            alone = rcnn("predict", model, samples[0].image_path)
            return (whole["seconds"] - alone["seconds"]) * count / (count - 1)

        for name, source, pictures in (("folder", folder, photos), ("video", video, frames)):
            run_apart = partial(thread_map, partial(run_session, apart), pictures, cores)
            layouts = {
                "apart": partial(timed, lambda run=run_apart: list(run())),
                "together": lambda own=pictures: (
                    count * seconds_each(partial(run_session, together), own[::4])
                ),
            }
            times = medians(**layouts)
            bare = layouts[min(times, key=times.get)]
            yield f"The bare graph, {name}", f"{count / min(times.values()):.2f} a second", ""
            ways = {
                "predict": partial(command, source),
                "draw": partial(command, source, "--draw", self.scratch / "drawn"),
                "stream": partial(timed, lambda own=source: list(detector.stream(own))),
            }
            for way, run in ways.items():
                found = shares(bare, run)
                span = f"{min(found):.0%} to {max(found):.0%}"
                yield f"`{way}`, {name}", f"{statistics.median(found):.0%}", span

    def peer(self):
        """Ours resizes and suppresses too. The peer gets its input ready made, and does no NMS."""
        photos = [sample.read() for sample in spread(self.samples, 40)]
        for cores in sorted({1, usable_cores()}):
            graph, peer = session(self.exported, cores), session(self.given.peer, cores)
            noise = [np.random.default_rng(0).random(peer.get_inputs()[0].shape, np.float32)] * 20
            ours, theirs = medians(
                ours=partial(seconds_each, partial(run_session, graph), photos),
                theirs=partial(seconds_each, partial(run_session, peer), noise),
            ).values()
            against = f"{ours / theirs:.2f} of the peer's {1000 * theirs:.0f} ms"
            yield f"An image, threads: {cores}", f"{1000 * ours:.0f} ms", against


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("measures", nargs="+", choices=MEASURES)
    parser.add_argument("--pictures", type=int, default=40, help="how many `rates` takes")
    parser.add_argument("--peer", type=Path, help="the ONNX file that `peer` times")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        measures = Measures(given, Path(scratch))
        for name in given.measures:
            for row in getattr(measures, name)():
                print("|", " | ".join(row), "|", flush=True)


if __name__ == "__main__":
    main()
