"""The stages' reports as text."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from rcnn.evaluation.caveats import COCO_LABELS, basis, caveats
from rcnn.text import some_of
from stages.console import shown
from stages.engine.freshness import Status

SCORE_COLUMNS = (
    *("mAP", "95% interval", "images", "objects"),
    *("against the first", "its interval", "beyond noise"),
    *COCO_LABELS.values(),
)
MATRIX_CLASSES = 20  # The confusion matrix of more classes would not fit a terminal.


def table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    """Lay out a table with its first column aligned left and the others right. None is a dash."""
    lines = [header, *([_cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join(["", first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])])
        for first, *rest in lines
    )


def _cell(value: Any) -> str:
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:.3f}"
    return "-" if value is None else str(value)


def status_lines(statuses: Sequence[Status]) -> str:
    """Give each stage a line with its freshness, its cached share and the reasons it is stale."""
    return "\n".join(
        f"{stage:<14}{'fresh' if fresh else 'stale'}  {f'{cached:,}/{total:,}':>13} cached"
        f"  {'; '.join(reasons)}".rstrip()
        for stage, fresh, cached, total, reasons in statuses
    )


def recall_table(report: dict[str, Any]) -> str:
    """Tabulate the proposals' recall and mean average best overlap (MABO) for each split."""
    rows = [
        [f"{split}, {which}", round(figures["boxes"]), figures["recall"], figures["mabo"]]
        for split, coverage in report.items()
        for which, figures in coverage.items()
    ]
    return table(["proposals", "per image", "recall at 0.5", "MABO"], rows)


def svm_table(report: dict[str, Any]) -> str:
    columns = ["positives", "negatives", "support_vectors", "objective"]
    rows = [[name, *map(figures.get, columns)] for name, figures in report.items()]
    return table(["class", *(column.replace("_", " ") for column in columns)], rows)


def bbox_table(report: dict[str, Any]) -> str:
    return table(["class", "pairs"], [[name, figures["pairs"]] for name, figures in report.items()])


def loss_table(last: dict[str, float]) -> str:
    losses = {name: value for name, value in last.items() if name not in ("step", "rate")}
    return table(["loss", "at the end"], list(losses.items()))


def ap_table(metrics: dict[str, Any]) -> str:
    """Tabulate each class's AP and the mAP, followed by the interval and the caveats."""
    split = f"{metrics['split']} ({metrics['images']:,} images)"
    if metrics["map"] is None:
        return f"There are no labelled objects in {split}, so there is no AP."
    rows = [[name, _percent(ap)] for name, ap in (*metrics["ap"].items(), ("mAP", metrics["map"]))]
    coco = [["%", *map(_percent, metrics["coco"].values())]]
    lines = [
        _operating_point_text(metrics["operating_point"]),
        f"\nAP on {split}, {metrics['metric']}",
        table(["class", "AP %"], rows),
        f"The mAP has a {basis(metrics)}.\n",
        table(["", *COCO_LABELS.values()], coco),
    ]
    return "\n".join([*lines, *caveats(metrics)])


def _operating_point_text(point: dict[str, Any]) -> str:
    """Tabulate the figures at `predict`'s threshold, and the confusion matrix if it fits."""
    rows = [
        [name, each["objects"], each["detections"]]
        + [_percent(each[key]) for key in ("precision", "recall", "f1")]
        + [f"{each['count_error']:.2f}"]
        for name, each in (*point["classes"].items(), ("all", point["all"]))
    ]
    header = (
        "class",
        "objects",
        "detections",
        "precision %",
        "recall %",
        "F1 %",
        "miscount per image",
    )
    lines = [
        f"\nAt a score of {point['threshold']}, as `rcnn predict` shows them",
        table(header, rows),
    ]
    if len(names := [*point["classes"]]) <= MATRIX_CLASSES:
        numbers = [*map(str, range(1, len(names) + 1))]
        heads = [*map(" ".join, zip(numbers, names, strict=True)), "background"]
        counts = ([count or "." for count in row] for row in point["confusion"])
        rows = [[head, *row] for head, row in zip(heads, counts, strict=True)]
        lines += ["", table(["true class, detected as", *numbers, "background"], rows)]
    return "\n".join(lines)


def earlier_models_text(models: list[dict[str, Any]]) -> str:
    lines = ["\nEarlier models, the latest first. Each stays until you delete its folder."]
    for each in models:
        lines.append(f"  {shown(Path(each['model']))}: {some_of(each['classes'])}")
        if "voc" in each:
            datasets = " and ".join(shown(Path(voc)) for voc in each["voc"])
            lines.append(f"    {datasets}, recipe {each['recipe']} {each['set']}".rstrip())
        if each.get("interval"):
            name, key = ("mAP", "map") if "map" in each else ("mean IoU", "miou")
            lines.append(f"    {name} {_percent(each[key])}, {basis(each)}")
    return "\n".join(lines)


def ceiling_table(report: dict[str, Any]) -> str:
    """Tabulate the mean IoU that the regions would reach if the ground truth labelled them."""
    ways = [way for way in next(iter(report.values())) if way != "regions"]
    rows = [
        [split, each["regions"], *(_percent(each[w]) for w in ways)]
        for split, each in report.items()
    ]
    return table(["best mean IoU", "per image", *ways], rows)


def threshold_table(report: dict[str, Any]) -> str:
    """Tabulate the threshold that was tuned for each kind of segmentation features."""
    rows = [[name, f"{e['threshold']:.2f}", _percent(e["held_out"])] for name, e in report.items()]
    return table(["features", "threshold", "mean IoU on held-out training images"], rows)


def iou_table(metrics: dict[str, Any]) -> str:
    """Tabulate each class's IoU for each kind of features, followed by the interval and caveats."""
    split, columns = f"{metrics['split']} ({metrics['images']:,} images)", metrics["by_features"]
    if metrics["miou"] is None:
        return f"There are no masks in {split}, so there is no IoU."
    names = dict.fromkeys(name for each in columns.values() for name in each["iou"])
    rows = [[name, *(_percent(e["iou"].get(name)) for e in columns.values())] for name in names]
    rows.append(["mean IoU", *(_percent(each["miou"]) for each in columns.values())])
    chosen = f"The model and the PNGs use {metrics['features']}: {_percent(metrics['miou'])}."
    lines = [f"\nIoU % on {split}", table(["class", *columns], rows), chosen]
    return "\n".join([*lines, f"That has a {basis(metrics)}.", *caveats(metrics)])


def _percent(share: float | None) -> str | None:
    return None if share is None else f"{100 * share:.1f}"


def _score_cells(row: dict[str, Any]) -> list[str | None]:
    """Format a run's or a sweep point's cells under `SCORE_COLUMNS`."""

    def span(ends: Sequence[float] | None, sign: str = "") -> str | None:
        return " to ".join(f"{100 * end:{sign}.1f}" for end in ends) if ends else None

    difference = None if row["difference"] is None else f"{100 * row['difference']:+.1f}"
    verdict = {True: "yes", False: "no", None: None}[row["beyond_noise"]]
    coco = map(_percent, row["coco"].values())
    own = [_percent(row["map"]), span(row["interval"]), f"{row['images']:,}", f"{row['objects']:,}"]
    return [*own, difference, span(row["difference_interval"], "+"), verdict, *coco]


def _with_noise_note(text: str, rows: list[dict[str, Any]]) -> str:
    """Append each caveat once, naming the rows that it concerns unless it concerns them all."""
    notes = [caveats(row) for row in rows]
    owners = [row.get("run") or " ".join(row["settings"].values()) for row in rows]
    for note in dict.fromkeys(note for each in notes for note in each):
        own = [owner for owner, each in zip(owners, notes, strict=True) if note in each]
        text += f"\n{note}" if len(own) == len(rows) else f"\n{some_of(own)}: {note}"
    if any(row["difference"] is None for row in rows[1:]):
        text += "\nNo difference is given where the test images, their labels or the rule differ."
    return f"{text}\nThe intervals cover the choice of test images, but not the training seed."


def sweep_text(rows: list[dict[str, Any]]) -> str:
    """Tabulate a sweep, with a row for each point."""
    lines = [[*row["settings"].values(), *_score_cells(row)] for row in rows]
    return _with_noise_note("\n" + table([*rows[0]["settings"], *SCORE_COLUMNS], lines), rows)


def comparison_text(rows: list[dict[str, Any]]) -> str:
    """Tabulate runs side by side: the settings that differ, each class's AP, and the scores."""
    lines = [[key, *(row["settings"][key] for row in rows)] for key in rows[0]["settings"]]
    for name in sorted({name for row in rows for name in row["ap"]}):
        lines.append([f"AP {name}", *(_percent(row["ap"].get(name)) for row in rows)])
    lines += map(list, zip(SCORE_COLUMNS, *map(_score_cells, rows), strict=True))
    return _with_noise_note(table(["", *(row["run"] for row in rows)], lines), rows)


def check_text(found: dict[str, Any]) -> str:
    """Format the report of `rcnn check`."""

    def places(folders: list[str], root: str) -> str:
        return some_of([os.path.relpath(folder, root) + "/" for folder in folders], 3) or "none"

    lines = []
    for dataset in found["datasets"]:
        splits = ", ".join(f"{name} {count:,}" for name, count in dataset["splits"].items())
        lines += [
            f"{dataset['root']}: {dataset['images']:,} annotated images",
            f"  format       {dataset['format'].upper()}",
            f"  annotations  {places(dataset['annotations_in'], dataset['root'])}",
            f"  images       {places(dataset['images_in'], dataset['root'])}",
            f"  splits       {splits} (from {dataset['splits_from']})",
        ]
    use = "Training on {split} ({images:,} images)".format(**found["train"])
    use += ", scoring on {split} ({images:,}).".format(**found["test"])
    rows = [[name, *map(round, each.values())] for name, each in found["classes"].items()]
    header = ["class", "training objects", "test objects", "smallest px", "median px", "largest px"]
    return "\n".join([*lines, use, "", table(header, rows), "", *found["notes"]])


def cache_text(sizes: dict[str, Any]) -> str:
    """Tabulate the cache's size by kind of file, and name the runs that use it."""
    kinds = sizes["kinds"]
    totals = {key: sum(k[key] for k in kinds.values()) for key in ("files", "bytes", "unused")}
    rows = [
        [name, kind["files"], f"{kind['bytes'] / 1e6:,.1f}", f"{kind['unused'] / 1e6:,.1f}"]
        for name, kind in [*kinds.items(), ("total", totals)]
    ]
    lines = [sizes["cache"], table(["kind", "files", "MB", "unused MB"], rows)]
    lines.append(f"Used by: {', '.join(sizes['runs']) or 'no run'}")
    if removed := sizes.get("removed"):
        lines.append(f"Removed {removed['files']:,} files, {removed['bytes'] / 1e6:,.1f} MB.")
    return "\n".join(lines)


OF_STAGES: dict[str, Callable[[Any], str]] = {
    "recall": recall_table,
    "losses": loss_table,
    "svms": svm_table,
    "regressors": bbox_table,
    "ap": ap_table,
    "ceilings": ceiling_table,
    "thresholds": threshold_table,
    "iou": iou_table,
}
"""The function that formats each stage's summary, by the stage's `table`."""
