"""A recipe's accuracy and cost on several datasets, each from an empty cache."""

import argparse
import resource
import tempfile
from pathlib import Path

from benchmarks.measure import rcnn, sample_lists

COLUMNS = (
    "Dataset",
    "AP",
    "AP50",
    "AP75",
    "mAP",
    "Calibration error",
    "Seconds",
    "CPU seconds",
    "GB",
)


def cpu_seconds():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", type=Path, nargs="+")
    parser.add_argument("--recipe", default="faster")
    parser.add_argument(
        "--work", type=Path, help="a new folder in which to keep the runs and caches"
    )
    parser.add_argument("--photos", type=int, help="take only this many of each dataset")
    given = parser.parse_args()
    print("|", " | ".join(COLUMNS), "|\n" + "|---" * len(COLUMNS) + "|")
    for dataset in given.datasets:
        with tempfile.TemporaryDirectory() as scratch:
            (work := Path(given.work or scratch, dataset.name)).mkdir(parents=True)
            places, before = ("--out", work / "run", "--cache", work / "cache"), cpu_seconds()
            data = (
                sample_lists(dataset, given.photos, work, "auto")
                if given.photos
                else ["--data", dataset]
            )
            done = rcnn("all", *data, "--recipe", given.recipe, *places)
        found = done["printed"]
        shares = *(found["coco"][key] for key in ("ap", "ap50", "ap75")), found["map"]
        cells = [dataset.name, *(f"{100 * share:.1f}" for share in shares)]
        cells.append(f"{found['operating_point']['calibration_error'] or 0:.3f}")
        cells += (
            f"{done['seconds']:,.0f}",
            f"{cpu_seconds() - before:,.0f}",
            f"{done['peak_gb']:.1f}",
        )
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
