"""A `paper-*` recipe with its real weights, end to end on four images."""

import argparse
import tempfile
from pathlib import Path

from benchmarks.measure import rcnn
from rcnn import open_dataset


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--voc", required=True)
    parser.add_argument("--recipe", required=True)
    parser.add_argument("--top", type=int, default=32, help="regions per image")
    given = parser.parse_args()
    dataset = open_dataset(given.voc)
    with tempfile.TemporaryDirectory() as folder:
        options = ["--voc", given.voc, "--recipe", given.recipe, f"--set=propose.top={given.top}"]
        options += [f"--{name}={Path(folder, name)}" for name in ("out", "cache")]
        for side, name in zip(("train", "test"), dataset.splits.defaults(), strict=True):
            path = Path(folder, f"{side}.txt")
            path.write_text("\n".join(sample.id for sample in dataset.split(name)[:2]))
            options.append(f"--{side}-split={path}")
        done = rcnn("all", *options)
        kinds = "features", "maps"
        stored = sum(p.stat().st_size for k in kinds for p in Path(folder).glob(f"cache/{k}/*/*"))
    seconds = done["printed"]["stages"]["extract"]["seconds"] / 4
    print(f"{given.top} regions: extract takes {seconds:.1f} s and {stored / 4e6:.2f} MB an image")
    print(f"peak memory: {done['peak_gb']:.1f} GB")


if __name__ == "__main__":
    main()
