"""The stages' reports as text."""

import os
from collections.abc import Callable, Sequence
from typing import Any

from stages.pipeline import Outcome, Status


def table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    """The first column to the left and the others to the right. None shows as a dash."""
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


def outcome_line(outcome: Outcome) -> str:
    if not outcome.computed:
        return f"{outcome.stage:<11}up to date"
    counts = f"{outcome.computed:,} computed, {outcome.reused:,} reused"
    return f"{outcome.stage:<11}{counts}, {outcome.seconds:.1f} s"


def status_lines(statuses: Sequence[Status]) -> str:
    return "\n".join(
        f"{stage:<11}{'fresh' if fresh else 'stale'}  {f'{cached:,}/{total:,}':>13} cached"
        f"  {'; '.join(reasons)}".rstrip()
        for stage, fresh, cached, total, reasons in statuses
    )


def recall_table(report: dict[str, Any]) -> str:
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


def ap_table(metrics: dict[str, Any]) -> str:
    split = f"{metrics['split']} ({metrics['images']:,} images)"
    if metrics["map"] is None:
        return f"There are no labelled objects in {split}, so there is no AP."
    rows = [
        [name, f"{100 * ap:.1f}"] for name, ap in (*metrics["ap"].items(), ("mAP", metrics["map"]))
    ]
    lines = [f"\nAP on {split}, {metrics['metric']}", table(["class", "AP %"], rows)]
    if metrics["without_results"]:
        lines.append(f"No result file, so AP 0: {', '.join(metrics['without_results'])}.")
    if metrics.get("skipped"):
        lines.append(
            f"Faulty images left out: {len(metrics['skipped']):,}, listed in metrics.json."
        )
    return "\n".join(lines)


def check_text(found: dict[str, Any]) -> str:
    def places(folders: list[str], root: str) -> str:
        names = [os.path.relpath(folder, root) + "/" for folder in folders]
        return (
            ", ".join(names[:3]) + (f" and {len(names) - 3:,} more" if names[3:] else "") or "none"
        )

    lines = []
    for dataset in found["datasets"]:
        splits = ", ".join(f"{name} {count:,}" for name, count in dataset["splits"].items())
        lines += [
            f"{dataset['root']}: {dataset['images']:,} annotated images",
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
    totals = {
        key: sum(k[key] for k in sizes["kinds"].values()) for key in ("files", "bytes", "unused")
    }
    rows = [
        [name, kind["files"], f"{kind['bytes'] / 1e6:,.1f}", f"{kind['unused'] / 1e6:,.1f}"]
        for name, kind in [*sizes["kinds"].items(), ("total", totals)]
    ]
    lines = [sizes["cache"], table(["kind", "files", "MB", "unused MB"], rows)]
    lines.append(f"Used by: {', '.join(sizes['runs']) or 'no run'}")
    if removed := sizes.get("removed"):
        lines.append(f"Removed {removed['files']:,} files, {removed['bytes'] / 1e6:,.1f} MB.")
    return "\n".join(lines)


TABLES: dict[str, Callable[[Any], str]] = {
    "propose": recall_table,
    "train-svm": svm_table,
    "train-bbox": bbox_table,
    "evaluate": ap_table,
}
