"""The stages' reports as text."""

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
    return "\n".join(lines)


TABLES: dict[str, Callable[[Any], str]] = {
    "propose": recall_table,
    "train-svm": svm_table,
    "train-bbox": bbox_table,
    "evaluate": ap_table,
}
