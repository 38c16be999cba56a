"""The time of a whole image's map on one core, against a checkout of version 0.3.0.

Both open the same `spp` model of that version, and take turns on each photo, since a host's speed
drifts.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

WARM_UP = 2
SERVER = """
import sys, time, rcnn
parts = vars(rcnn.Detector.load(sys.argv[1], "cpu", workers=1)).values()
(extract,) = (each for each in parts if type(each).__name__ in ("MapExtractor", "MappedImages"))
for line in sys.stdin:
    image, started = rcnn.read_image(line.strip()), time.perf_counter()
    extract(image)
    print(time.perf_counter() - started, flush=True)
"""


def server(checkout, model):
    command, own = [sys.executable, "-P", "-c", SERVER, model], {"PYTHONPATH": str(checkout)}
    pipes = dict.fromkeys(["stdin", "stdout"], subprocess.PIPE)
    return subprocess.Popen(command, text=True, env=os.environ | own, **pipes)


def seconds(process, photo):
    print(photo, file=process.stdin, flush=True)
    return float(process.stdout.readline())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("checkout", "model", "photos"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--count", type=int, default=150)
    given = parser.parse_args()
    photos = sorted(given.photos.iterdir())[: WARM_UP + given.count]
    here = Path(__file__).parents[1]
    with server(given.checkout, given.model) as old, server(here, given.model) as new:
        times = [(seconds(old, each), seconds(new, each)) for each in photos]
    before, now = np.mean(times[WARM_UP:], 0)
    print(f"| A map | {now:.3f} s | {before:.3f} s in 0.3.0 | {before / now:.2f} times as fast |")


if __name__ == "__main__":
    main()
