"""The table that `predict --csv` writes."""

import csv
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rcnn.errors import RcnnError
from rcnn.files import commit, scratch_file

COLUMNS = "image", "frame", "time", "class", "score", "x1", "y1", "x2", "y2"
ENCODING = "utf-8-sig"  # Without the mark, Excel would read the names in a local code page.
MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
# A spreadsheet would take these for a formula, a number, a date, a time or a truth value.
NOT_TEXT = re.compile(
    rf"\s*[=+\-@#'].*|(true|false)|(?=.*\d)([\d\W]|e|[ap]m|({MONTHS})[a-z]*)+",
    re.IGNORECASE | re.DOTALL,
)


def refuse_to_replace(path: Path) -> None:
    """Raise unless the path is free, or holds a table of rcnn's that has gained no column."""
    if path.suffix.lower() != ".csv" or (path.exists() and not path.is_file()):
        raise RcnnError(f"--csv takes the name of a file that ends in .csv, not {path}.")
    if path.exists():
        with open(path, encoding=ENCODING, errors="replace") as file:
            if file.readline(200).strip() not in ("", ",".join(COLUMNS)):
                raise RcnnError(f"{path} is not a table that rcnn wrote. Choose another --csv.")


@contextmanager
def writing(path: Path) -> Iterator[Callable[[dict[str, Any]], None]]:
    """Yield a function that adds one picture's rows. The file appears once it is whole."""
    path = path.resolve()  # A link stays one.
    with scratch_file(path.parent) as scratch:
        with open(scratch, "w", encoding=ENCODING, errors="backslashreplace", newline="") as file:
            (writer := csv.writer(file)).writerow(COLUMNS)
            yield lambda found: writer.writerows(_rows(found))
        commit(scratch, path)


def _rows(found: dict[str, Any]) -> list[list[Any]]:
    place = [_as_text(found["image"]), found.get("frame"), found.get("time")]
    objects = zip(found["names"], found["scores"], found["boxes"], strict=True)
    rows: list[list[Any]] = [
        [_as_text(n), f"{s:.4f}", *(f"{edge:.1f}" for edge in box)] for n, s, box in objects
    ]
    return [place + row for row in rows or [[None] * (len(COLUMNS) - len(place))]]


def _as_text(name: str) -> str:
    return f"'{name}" if NOT_TEXT.fullmatch(name) else name
