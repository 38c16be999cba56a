"""Each stage's rate on a device, beside the baselines' where the stage runs the backbone."""

from functools import cache
from typing import NamedTuple

import torch

from benchmarks.gpu_check.baselines import Baselines
from benchmarks.gpu_check.workloads import run


class Rate(NamedTuple):
    seconds: float  # of the whole stage, with loading and saving its weights
    unit: str
    rate: float
    bare_network: float | None = None
    plain_loop: float | None = None


def time_stages(recipe, device, inputs, folder, workload):
    finished = run(recipe, workload, inputs, folder, device)
    settings, reports, stages = finished.settings, *map(finished.summary.get, ("reports", "stages"))
    baselines = Baselines(finished, torch.device(device))
    proposed = reports["propose"]["train"]
    # A segmenter warps each region twice, plain and masked.
    regions = round(2 * proposed["regions"] if "regions" in proposed else proposed["top"]["boxes"])
    inference, training = cache(lambda: baselines.inference(regions)), cache(baselines.training)
    # Without `extract` nothing is cached, so whatever needs a map runs the backbone.
    uncached = "extract" not in stages

    rates = {}
    for name, stage in stages.items():
        family, beside = name.partition("-")[0], ()
        if "step" in reports.get(name, {}):
            unit, count = "steps/s", reports[name]["step"]
            # Those of the alternating schedule train on other batches or with a frozen backbone.
            joint = uncached and "train-1" not in stages
            if name == "train-2" or joint or settings.features.method == "warp":
                beside = training()
        else:
            whole = {"train": workload.train, "evaluate": workload.test}
            unit, count = "images/s", whole.get(family, stage["computed"])
            maps = family == "detect" or (family == "propose" and settings.trains_rpn)
            if family == "extract" or (uncached and maps):
                beside = inference()
        seconds = max(stage["seconds"], 0.001)  # it is printed to the millisecond
        rates[name] = Rate(seconds, unit, count / seconds, *beside)
    return rates
