"""A whole run from an empty cache, then the reruns that a user would make: `make bench-full`."""

import argparse
import shutil
import time
from pathlib import Path

from benchmarks.measure import make, rcnn, yardstick
from rcnn import open_dataset
from rcnn.settings.recipes import find_recipe, read_recipe, resolve
from stages.data.selection import SEGMENTATION_SPLITS

TWEAKS = {
    "train-svm": ("svm.c", 0.005),
    "train": ("detect.nms", 0.45),
    "train-overlap": ("segment.ridge", 0.01),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--voc", required=True)
    parser.add_argument("--recipe", default="rcnn")
    parser.add_argument("--work", type=Path, help="a folder to create and fill")
    given = parser.parse_args()
    work = given.work or Path("data", f"bench-{time.strftime('%Y%m%d-%H%M%S')}")
    work.mkdir(parents=True)
    out, cache = work / "run", work / "cache"

    dataset = open_dataset(given.voc)
    segments = resolve(read_recipe(find_recipe(given.recipe))).segment.enabled
    samples = dataset.split(
        "+".join(SEGMENTATION_SPLITS if segments else dataset.splits.defaults())
    )
    unit = yardstick(samples)
    cold = rcnn("all", "--voc", given.voc, "--recipe", given.recipe, "--out", out, "--cache", cache)
    stored = sum(path.stat().st_size for path in cache.rglob("*") if path.is_file())
    print(f"yardstick: {unit:.0f} s")
    print(f"cold run: {cold['seconds']:.0f} s, {cold['seconds'] / unit:.2f} yardsticks")
    print({name: round(stage["seconds"], 1) for name, stage in cold["printed"]["stages"].items()})
    score = "miou" if segments else "map"
    print(f"{score}: {100 * cold['printed'][score]:.1f}")
    if not segments:
        print({name: round(100 * (ap or 0), 1) for name, ap in cold["printed"]["coco"].items()})
        print(
            f"calibration error: {cold['printed']['operating_point']['calibration_error'] or 0:.3f}"
        )
    print(
        f"peak memory: {cold['peak_gb']:.2f} GB; cache: {stored / len(samples) / 1e6:.2f} MB/image"
    )

    idle = min(make("all", OUT=out)["seconds"] for _ in range(5))
    print(f"`make all` with nothing to do: {idle:.2f} s")
    shutil.copytree(out, work / "tweaked")
    key, value = next(TWEAKS[stage] for stage in cold["printed"]["stages"] if stage in TWEAKS)
    tweak = rcnn("evaluate", "--out", work / "tweaked", "--set", f"{key}={value}")
    print(
        f"after {key}: {tweak['seconds']:.1f} s, {tweak['seconds'] / cold['seconds']:.1%} of cold"
    )


if __name__ == "__main__":
    main()
