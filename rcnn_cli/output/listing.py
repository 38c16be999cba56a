"""What `predict` prints: each picture as it is done, and then the counts."""

import json
from collections import Counter
from collections.abc import Sequence
from typing import Any

from rcnn_cli.output.tables import table
from rcnn_cli.output.terminal import Terminal


class Listing:
    """It keeps only counts, so a long video takes no more memory than a short one."""

    def __init__(self, terminal: Terminal, classes: Sequence[str]) -> None:
        self._terminal, self._classes = terminal, classes
        self._detections, self._pictures, self._most = (Counter[str]() for _ in range(3))
        self.frames = Counter[str]()  # by video
        self.photos = 0

    def add(self, found: dict[str, Any], near_miss: str) -> None:
        """List a photo. A video's frames are too many to read, and go only into JSON."""
        if self._terminal.as_json:
            self._terminal.write(("," if self.total else "[") + json.dumps(found))
        elif "frame" not in found:
            self._terminal.write(f"{_listed(found, near_miss)}\n")
        if "frame" in found:
            self.frames[found["image"]] += 1
        else:
            self.photos += 1
        counts = Counter(found["names"])
        self._detections += counts
        self._pictures.update(counts.keys())
        self._most |= counts

    def end(self) -> None:
        """Close the JSON list, and show each class's counts."""
        if self._terminal.as_json:
            self._terminal.write("]\n" if self.total else "[]\n")
        if self.total:
            sources = [f"{self.photos:,} photo{'s' * (self.photos > 1)}"] if self.photos else []
            sources += [
                f"{n:,} frame{'s' * (n > 1)} of {video}" for video, n in self.frames.items()
            ]
            columns = self._detections, self._pictures, self._most
            commonest_first = sorted(self._classes, key=lambda name: -self._detections[name])
            rows = [[name, *(each[name] for each in columns)] for name in commonest_first]
            header = "class", "detections", "pictures with any", "most in one"
            self._terminal.show(f"\nIn {' and '.join(sources)}:\n{table(header, rows)}")

    @property
    def total(self) -> int:
        return self.photos + self.frames.total()


def _listed(found: dict[str, Any], near_miss: str) -> str:
    title = found["image"] + (f" → {found['mask']}" if "mask" in found else "")
    if near_miss:
        return f"{title}: nothing above --threshold; the best is {near_miss}"
    if not found["names"]:
        return f"{title}: nothing found"
    objects = zip(found["names"], found["scores"], found["boxes"], strict=True)
    rows = [[name, score, *(f"{edge:.0f}" for edge in box)] for name, score, box in objects]
    return f"{title}\n{table(['class', 'score', 'x1', 'y1', 'x2', 'y2'], rows)}"
