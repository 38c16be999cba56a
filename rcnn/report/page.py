"""Putting the report together."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from rcnn.analysis.diagnosis import OVERLAPS, Diagnosis
from rcnn.analysis.errors import TYPES
from rcnn.analysis.findings import findings
from rcnn.analysis.negatives import Negative
from rcnn.arrays import Pixels
from rcnn.dataset.sample import Sample
from rcnn.report import galleries, plots
from rcnn.settings import THRESHOLD

MAX_CLASSES = 1000  # listed, from the worst
MAX_TEXT = 80  # characters of a name


class About(NamedTuple):
    """The run, in words and plain numbers."""

    datasets: list[str]
    recipe: str
    train_split: str
    train_images: int
    test_split: str
    test: Sequence[Sample]
    examples: Mapping[str, int]  # training objects by class
    detail: int
    settings: Mapping[str, str]
    stages: Sequence[Mapping[str, Any]]  # name, bytes, and the timing if there is one
    losses: Mapping[str, Mapping[str, Sequence[float]]]  # by stage
    fits: Sequence[Any]  # by class, if SVMs were mined


def page(
    about: About,
    diagnosis: Diagnosis,
    before_regression: Diagnosis | None,
    negatives: Mapping[str, Sequence[Negative]],
    read: Callable[[Sample], Pixels],
    workers: int,
) -> str:
    charts = {f"{stage} loss": plots.losses(log) for stage, log in about.losses.items()}
    if about.fits:
        charts["Negatives in each SVM's fit"] = plots.mining(about.fits, 1, "negatives held")
        charts["Each SVM's objective"] = plots.mining(about.fits, 2, "objective")
    parts: dict[str, Any] = {"about": about, "training": charts, "diagnosis": diagnosis}
    if diagnosis.scored:
        before = [before_regression.map_at(o) for o in OVERLAPS] if before_regression else None
        classes = _classes(about, diagnosis, before_regression, negatives)
        shown = (p for each in classes for gallery in each["galleries"].values() for p in gallery)
        galleries.paint(shown, read, workers)
        parts |= {
            "findings": findings(diagnosis, about.examples, about.detail),
            "classes": classes,
            "before": before_regression,
            "by_overlap": plots.by_overlap(diagnosis, before),
            "recall_by_count": plots.recall_by_count(diagnosis),
            "recall_by_overlap": plots.recall_by_overlap(diagnosis),
            "errors_by_rank": plots.errors_by_rank(diagnosis),
            "errors_before": before_regression and plots.errors_by_rank(before_regression),
            "sensitivity": {
                trait: plots.sensitivity(
                    aps, before_regression.sensitivity[trait] if before_regression else None
                )
                for trait, aps in diagnosis.sensitivity.items()
            },
        }
    return _template().render(parts, types=TYPES, threshold=THRESHOLD)


def _classes(
    about: About,
    diagnosis: Diagnosis,
    before: Diagnosis | None,
    negatives: Mapping[str, Sequence[Negative]],
) -> list[dict[str, Any]]:
    worst_first = sorted(diagnosis.scored, key=lambda name: diagnosis.ap(diagnosis.scored[name]))
    pictured = galleries.MAX_PICTURES // len(galleries.GALLERIES)
    count = min(max(pictured // len(worst_first), 1), diagnosis.settings.report.pictures)
    rows = []
    for place, name in enumerate(worst_first[:MAX_CLASSES]):
        judged, has_pictures = diagnosis.scored[name], count and place < pictured
        rows.append(
            {
                "name": name,
                "objects": judged.wanted,
                "ap": diagnosis.ap(judged),
                "strict": diagnosis.ap(judged, 0.75),
                "before": before and before.ap(before.scored[name]),
                "errors": diagnosis.leading_errors(name),
                "curve": diagnosis.curve(name),
                "galleries": galleries.choose(
                    name, diagnosis, about.test, negatives.get(name, []), count
                )
                if has_pictures
                else {},
            }
        )
    return rows


def _template() -> Any:
    environment = Environment(
        loader=PackageLoader("rcnn.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "percent": lambda share: f"{100 * share:.1f}",
        "commas": "{:,}".format,
        "short": lambda text: text if len(text) <= MAX_TEXT else f"{text[:MAX_TEXT]}…",
        "inline": lambda svg: Markup(svg[svg.index("<svg") :]),
    }
    return environment.get_template("report.html")
