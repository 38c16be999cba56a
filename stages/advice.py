"""What a user should hear before a long run, and after proposals that miss too much."""

from typing import Any

from rcnn.settings import Settings
from stages.stage import Stage, timed

LONG_SECONDS = 60
SPP_FLOPS = 42e9  # DINOv2-S on one image at the `spp` recipe's size
SPP_EFFICIENCY = 0.7  # its share of a plain matrix product's rate, with training allowed for
POOR_RECALL = 0.8


def forecast(stages: list[Stage]) -> str | None:
    seconds = {stage.name: stage.seconds_left() for stage in stages}
    total, run = sum(seconds.values()), stages[0].run
    if total < LONG_SECONDS:
        return None
    names = " and ".join(name for name in seconds if seconds[name])
    text = f"Expect about {_duration(total)} for {names}, and a little more for the rest."
    if run.settings.features.method == "warp" and total > 5 * LONG_SECONDS:
        mapped = seconds["propose"] + len(run.samples) * SPP_FLOPS / SPP_EFFICIENCY / _cpu_flops()
        if mapped < total / 1.5:
            text += (
                f"\nThe spp recipe (--recipe spp, or RECIPE=spp) would take about "
                f"{_duration(mapped)} on this CPU, and is usually more accurate."
            )
    return text


def _cpu_flops() -> float:
    import numpy as np

    matrix = np.ones((2048, 2048), np.float32)
    return 2 * len(matrix) ** 3 / timed(lambda: matrix @ matrix)


def _duration(seconds: float) -> str:
    minutes = max(1, round(seconds / 60))
    return f"{minutes} min" if minutes < 100 else f"{minutes / 60:.1f} h"


def recall_warnings(coverage: dict[str, Any], settings: Settings, detail: int) -> list[str]:
    """For each class that the proposals limit: how much, and the setting to try."""
    warnings = []
    for name, recall in coverage["top"]["class_recall"].items():
        if recall >= POOR_RECALL:
            continue
        uncapped = coverage["all"]["class_recall"][name]
        if uncapped > recall + 0.05:
            remedy = f"Raise propose.top: all of them cover {uncapped:.0%}."
        elif settings.propose.method == "mat":
            remedy = "Try propose.method=selective-search."
        elif settings.propose.mode != "quality":
            remedy = f"Try propose.mode=quality or, if they are small, images.detail={2 * detail}."
        else:
            remedy = f"If they are small, try images.detail={2 * detail}."
        warnings.append(
            f"Proposals cover only {recall:.0%} of {name!r}, which caps its AP. {remedy}"
        )
    return warnings
