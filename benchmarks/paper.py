"""A `paper-*` recipe with its real weights, end to end on four images, for a few steps."""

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
    parser.add_argument("--steps", type=int, default=3)
    given = parser.parse_args()
    dataset = open_dataset(given.voc)
    with tempfile.TemporaryDirectory() as folder:
        options = ["--voc", given.voc, "--recipe", given.recipe, f"--set=propose.top={given.top}"]
        options += [f"--set={name}.min_steps={given.steps}" for name in ("finetune", "train")]
        options += [f"--{name}={Path(folder, name)}" for name in ("out", "cache")]
        for side, name in zip(("train", "test"), dataset.splits.defaults(), strict=True):
            path = Path(folder, f"{side}.txt")
            path.write_text("\n".join(sample.id for sample in dataset.split(name)[:2]))
            options.append(f"--{side}-split={path}")
        done = rcnn("evaluate", *options)
        losses = {path.name: path.read_text() for path in Path(folder).glob("out/*-losses.csv")}
    print({name: round(stage["seconds"], 1) for name, stage in done["printed"]["stages"].items()})
    print(*(f"{name}\n{text}" for name, text in sorted(losses.items())), sep="", end="")
    print(f"peak memory: {done['peak_gb']:.1f} GB")


if __name__ == "__main__":
    main()
