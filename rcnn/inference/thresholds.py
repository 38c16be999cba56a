"""The least score that is shown, which each class may have for itself."""

from collections.abc import Mapping, Sequence

from rcnn.errors import RcnnError
from rcnn.modeling.postprocessing import Detections
from rcnn.settings import THRESHOLD
from rcnn.text import class_name, some_of

Threshold = float | Mapping[str, float]


def by_class(
    threshold: Threshold, classes: Sequence[str], default: float = THRESHOLD
) -> dict[str, float]:
    """Return each class's threshold. A class that a mapping leaves out gets the `default`."""
    given = threshold if isinstance(threshold, Mapping) else dict.fromkeys(classes, threshold)
    found = dict.fromkeys(classes, default)
    for typed, value in given.items():
        if (name := typed if typed in found else class_name(str(typed))) not in found:
            raise RcnnError(f"The model has no class {name!r}. It has {some_of([*classes], 30)}.")
        if not 0 <= value <= 1:
            raise RcnnError(f"The threshold is a probability from 0 to 1, not {value}.")
        found[name] = value
    return found


def above(least: Mapping[str, float], found: Detections) -> Detections:
    """Return the detections that reach their class's threshold."""
    index = [n for n, name in enumerate(found.names) if found.scores[n] >= least[name]]
    return Detections(found.boxes[index], found.scores[index], [found.names[n] for n in index])
