"""`train-svm` beside the paper's loop with LinearSVC, on the features of a finished run."""

import argparse
import shutil
import tempfile
from pathlib import Path

from benchmarks.measure import rcnn
from rcnn_cli.recipe import read_recipe

LOOP = ("solver", "easy_score", "refit_after", "round_images", "max_negatives")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    run = parser.parse_args().run
    paper = {key: value for key, value in read_recipe("paper-rcnn").items() if "svm." in key}
    contenders = {
        "ours": {},
        "the paper's loop, our objective": {f"svm.{key}": paper[f"svm.{key}"] for key in LOOP},
        "the paper's loop and objective": paper,
    }
    for name, settings in contenders.items():
        with tempfile.TemporaryDirectory() as folder:
            shutil.copy(run / "config.toml", folder)
            # A nudge too small to matter, so that the cache has no answer.
            settings |= {"svm.norm": 20 + hash(folder) % 10**6 / 1e12}
            assignments = [f"--set={key}={value}" for key, value in settings.items()]
            printed = rcnn("all", "--out", folder, *assignments)["printed"]
        seconds = printed["stages"]["train-svm"]["seconds"]
        print(f"{name}: {seconds:.1f} s, mAP {100 * printed['map']:.1f}", flush=True)


if __name__ == "__main__":
    main()
