"""Truncated SVD on a finished `fast` run: the head's time for an image's regions, and mAP."""

import argparse
import tempfile
from pathlib import Path

from benchmarks.measure import rcnn, seconds_each
from rcnn.fast.building import from_tensors
from rcnn.fast.inference import FastLayers
from rcnn.fast.svd import truncated
from rcnn.parallel import one_core_each
from rcnn_cli.config import Config
from rcnn_cli.options import run_of
from rcnn_cli.terminal import Terminal
from stages.pipeline import Pipeline
from stages.subsets import spread


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("ranks", type=int, nargs="+", help="of the first layer; 0 for none")
    given = parser.parse_args()
    config = Config.of(out := given.run.absolute())
    run = run_of(config, out, Terminal())
    detect = Pipeline(run).stage("detect")
    read, whole = detect.train.maps.reader(), detect.train.slots().layers.read_arrays()
    images = [(read(s), detect.propose.read_top(s)) for s in spread(run.data.test, 40)]
    for rank in given.ranks:
        network = from_tensors(truncated(whole, [rank]), run.settings)
        score = FastLayers(network, run.settings, run.hardware).score
        with one_core_each():
            seconds = seconds_each(lambda image, score=score: score(*image), images)
        with tempfile.TemporaryDirectory() as folder:
            config.save(Path(folder))
            done = rcnn("evaluate", "--out", folder, f"--set=detect.svd={rank}")["printed"]
        print(f"rank {rank}: {1000 * seconds:.0f} ms on one core, mAP {100 * done['map']:.1f}")


if __name__ == "__main__":
    main()
