"""Truncated SVD on a finished `fast` run: the head's time for an image's regions, and mAP."""

import argparse
import tempfile
from pathlib import Path

from safetensors.numpy import save_file

from benchmarks.measure import rcnn, seconds_each
from rcnn.inference.fast_rcnn import open_head
from rcnn.modeling.svd import truncated
from rcnn.runtime.parallel import single_threaded_blas
from stages.data.subsets import spread
from stages.detect.detections import read_tensors
from stages.engine.config import Config
from stages.run import Run


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("ranks", type=int, nargs="+", help="of the first layer; 0 for none")
    given = parser.parse_args()
    config = Config.of(out := given.run.absolute())
    run = Run.open(out)
    scores, context = run.plan.parts.scores, run.context
    read, whole = scores.maps.reader(context), read_tensors(scores.head, context)
    images = [(read(s), scores.proposals.read(context, s)) for s in spread(run.data.test, 40)]
    for rank in given.ranks:
        with tempfile.TemporaryDirectory() as folder:
            save_file(
                {k: v.copy() for k, v in truncated(whole, [rank]).items()},
                file := Path(folder, "layers.safetensors"),
            )
            score = open_head(file, run.settings, run.hardware).score
            score(*images[0])
            with single_threaded_blas():
                seconds = seconds_each(lambda image, score=score: score(*image), images)
            config.save(Path(folder))
            done = rcnn("evaluate", "--out", folder, f"--set=detect.svd={rank}")["printed"]
        print(f"rank {rank}: {1000 * seconds:.0f} ms on one core, mAP {100 * done['map']:.1f}")


if __name__ == "__main__":
    main()
