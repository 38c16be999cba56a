"""Clocks, and the yardstick that whole runs are measured in."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import cv2

from rcnn import open_dataset
from rcnn.proposals.opencv import unordered_search
from rcnn.runtime.parallel import usable_cores
from stages.data.subsets import spread

SAMPLE = 25


def seconds_each(function, items, clock=time.perf_counter):
    """The mean time of a call, after one that warms up."""
    function(items[0])
    started = clock()
    for item in items:
        function(item)
    return (clock() - started) / len(items)


def one_thread_seconds(function, samples):
    """CPU seconds per image on a sample, with OpenCV held to one thread."""
    images = [sample.read() for sample in spread(samples, SAMPLE)]
    threads = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        return seconds_each(function, images, time.process_time)
    finally:
        cv2.setNumThreads(threads)


def opencv_seconds(samples):
    return one_thread_seconds(lambda image: unordered_search(image, "fast"), samples)


def yardstick(samples):
    """What OpenCV's fast selective search alone would take on these images, using every core."""
    return opencv_seconds(samples) * len(samples) / usable_cores()


def sample_lists(voc, images, folder, detail=1):
    """The options for a run on about that many images, taken evenly from both splits."""
    # Left to itself, the detail would follow the few objects of some rare class.
    dataset, options = open_dataset(voc), [f"--voc={voc}", f"--set=images.detail={detail}"]
    splits = [dataset.split(name) for name in dataset.splits.defaults()]
    for side, samples in zip(("train", "test"), splits, strict=True):
        count = max(round(images * len(samples) / sum(map(len, splits))), 1)
        (folder / f"{side}.txt").write_text("\n".join(s.id for s in spread(samples, count)))
        options.append(f"--{side}-split={folder / side}.txt")
    return options


def rcnn(*arguments):
    """Run a command: the JSON that it "printed", its wall "seconds" and its "peak_gb" of memory."""
    command = [Path(sys.executable).with_name("rcnn"), *map(str, arguments), "--json"]
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        printed = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {command}")
    seconds = time.perf_counter() - started
    peak_gb = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    return {"printed": json.loads(printed), "seconds": seconds, "peak_gb": peak_gb}


def make(target, **variables):
    """Run a target, for its wall "seconds"."""
    # An enclosing make's variables would become options.
    bare = {"PATH": os.environ["PATH"], "HOME": os.environ["HOME"]}
    command = ["make", target, *(f"{name}={value}" for name, value in variables.items())]
    started = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True, env=bare)
    return {"seconds": time.perf_counter() - started}
