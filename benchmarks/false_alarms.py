"""How often a detector of one animal, trained on 16 VOC photos, fires on photos with no animal."""

import argparse
import tempfile
from pathlib import Path

from benchmarks.measure import rcnn
from rcnn import Detector, open_dataset
from stages.data.subsets import spread

LIVING = {"bird", "cat", "cow", "dog", "horse", "person", "sheep"}
TRAIN, MOST_SCORED, EMPTY = 16, 40, 100  # photos


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("animals", nargs="*", default=["cat", "dog", "bird"])
    parser.add_argument("--voc", required=True)
    parser.add_argument("--recipe", default="faster")
    parser.add_argument("--split", default="val", help="where the scored photos come from")
    given = parser.parse_args()
    dataset = open_dataset(given.voc)
    print("| Animal | Recall | Photos with a false alarm | Run, s |\n|---|---|---|---|")
    for animal in given.animals:
        train = [each for each in dataset.split("train") if set(each.names) == {animal}][:TRAIN]
        others = [each for each in dataset.split(given.split) if each not in train]
        scored = [each for each in others if set(each.names) == {animal}][:MOST_SCORED]
        empty = spread([each for each in others if LIVING.isdisjoint(each.names)], EMPTY)
        with tempfile.TemporaryDirectory() as scratch:
            options = [f"--{name}={Path(scratch, name)}" for name in ("out", "cache")]
            for side, samples in (("train", train), ("test", scored)):
                Path(scratch, f"{side}.txt").write_text("\n".join(each.id for each in samples))
                options.append(f"--{side}-split={Path(scratch, side)}.txt")
            done = rcnn("evaluate", "--voc", given.voc, "--recipe", given.recipe, *options)
            detector = Detector.load(Path(scratch, "out"))
        alarms = sum(bool(detector(each.read()).names) for each in empty)
        recall = done["printed"]["operating_point"]["all"]["recall"]
        cells = animal, f"{recall:.2f}", f"{alarms} of {len(empty)}", f"{done['seconds']:.0f}"
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
