"""One Dask worker against two, each held to a core of its own. It needs Linux's `taskset`."""

import argparse
import tempfile
from pathlib import Path

from benchmarks.measure import rcnn, sample_lists
from tests.clusters import dask_cluster


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--voc", required=True)
    parser.add_argument("--recipe", default="spp")
    parser.add_argument("--images", type=int, default=200)
    given = parser.parse_args()
    totals = {}
    for workers in (1, 2):
        with tempfile.TemporaryDirectory() as folder:
            options = [f"--{name}={Path(folder, name)}" for name in ("out", "cache")]
            options += [
                *sample_lists(given.voc, given.images, Path(folder)),
                "--recipe",
                given.recipe,
            ]
            with dask_cluster(folder, workers, lambda n: ["taskset", "-c", str(n)]) as (address, _):
                done = rcnn("extract", *options, "--scheduler", address)
        totals[workers] = {
            name: each["seconds"] for name, each in done["printed"]["stages"].items()
        }
        totals[workers]["the whole command"] = done["seconds"]
    for name, one in totals[1].items():
        print(f"{name}: {one:.1f} s, then {totals[2][name]:.1f} s: {one / totals[2][name]:.2f}×")


if __name__ == "__main__":
    main()
