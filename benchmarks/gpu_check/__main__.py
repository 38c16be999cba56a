"""Run every recipe on a device, compare each stage with the CPU's, and time it."""

import argparse
import json
import os
import platform
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import torch

from benchmarks.gpu_check.agreement import compare
from benchmarks.gpu_check.rates import time_stages
from benchmarks.gpu_check.table import failures, table
from benchmarks.gpu_check.worker import CheckFailed, Worker
from benchmarks.gpu_check.workloads import FULL, RECIPES, SMALL
from rcnn import RcnnError
from rcnn.runtime.device import find_device, find_precision
from rcnn.runtime.parallel import usable_cores
from rcnn.settings.recipes import absolute

MARGIN_SECONDS = 20  # for starting Python and for writing the results


def main(arguments=None):
    """Returns the exit status."""
    given, started = parse(arguments), time.monotonic()
    try:
        device = find_device(given.device or "auto")
    except RcnnError as error:
        sys.exit(str(error))
    if device.type == "cpu" and given.device in ("auto", ""):
        sys.exit(
            "There is no accelerator that this torch can use, so there is nothing to check. "
            "To compare the CPU's default precision with fp32, give DEVICE=cpu or --device cpu."
        )
    given.to.mkdir(parents=True, exist_ok=True)
    os.environ["RCNN_RUNTIME"] = "torch"  # Tracing every network would use up the minutes.
    recipes = {name: {"stages": {}, "errors": []} for name in given.recipe or RECIPES}
    results = describe(device) | {"recipes": recipes}
    timed = SMALL if device.type == "cpu" else FULL
    with tempfile.TemporaryDirectory() as scratch:
        common = {"device": str(device), "inputs": Path(scratch, "inputs")}
        with closing(Worker(60 * given.minutes - MARGIN_SECONDS, scratch)) as worker:
            # All the comparisons come first, because they matter more if the time runs out.
            for check, workload in ((compare, SMALL), (time_stages, timed)):
                for name, recipe in recipes.items():
                    print(f"{check.__name__}: {name}", file=sys.stderr, flush=True)
                    try:
                        found = worker(check, recipe=name, workload=workload, **common)
                    except CheckFailed as error:
                        recipe["errors"].append(f"{check.__name__}: {error}")
                    else:
                        for stage, figures in found.items():
                            recipe["stages"].setdefault(stage, {}).update(figures._asdict())
                    write(results | {"seconds": time.monotonic() - started}, given.to)
    print((given.to / "gpu-check.txt").read_text("utf-8"))
    return int(bool(failures(results)))


def parse(arguments):
    parser = argparse.ArgumentParser("python -m benchmarks.gpu_check", description=__doc__)
    parser.add_argument("--device", default="auto")
    default = os.environ.get("OUT") or "data/gpu-check"
    parser.add_argument(
        "--to", type=absolute, default=default, metavar="DIR", help="for the results"
    )
    parser.add_argument("--recipe", action="append", choices=RECIPES, help="only these")
    parser.add_argument("--minutes", type=float, default=8, help="the limit on the whole check")
    return parser.parse_args(arguments)


def describe(device):
    processor = torch.cpu.get_capabilities().get("cpu_name") or platform.machine()
    return {
        "device": str(device),
        "gpu": torch.cuda.get_device_name(device) if device.type == "cuda" else None,
        "precision": find_precision("auto", device),
        "cpu": processor,
        "cores": usable_cores(),
        "torch": torch.__version__,
    }


def write(results, folder):
    """This follows every check, so that a command that is killed leaves what it had found."""
    (folder / "gpu-check.txt").write_text(table(results), "utf-8")
    text = json.dumps(results | {"failures": failures(results)}, indent=1)
    (folder / "gpu-check.json").write_text(text, "utf-8")


if __name__ == "__main__":
    sys.exit(main())
