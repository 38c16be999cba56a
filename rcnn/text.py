"""Reading users' text files, normalising class names, and listing names in messages."""

import json
import re
import unicodedata
from os import PathLike
from pathlib import Path

from rcnn.errors import RcnnError

# Colour codes, control characters and these marks print as nothing. The joiners are left out,
# because they shape Persian and emoji.
INVISIBLE = re.compile(
    r"\x1b\[[\d;]*m|[\x00-\x08\x0e-\x1b\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]"
)


def read_text(path: str | PathLike[str]) -> str:
    """Read a file in UTF-8, or in the UTF-16 that Windows writes, ending every line with "\\n"."""
    data = Path(path).read_bytes()
    try:
        return re.sub("\r\n?", "\n", data.decode(json.detect_encoding(data)))
    except UnicodeDecodeError as error:
        raise RcnnError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def class_name(text: str) -> str:
    """Normalise a class name, so that names that print alike are equal.

    The result is in Unicode NFC, with no invisible marks and with single plain spaces.
    """
    return unicodedata.normalize("NFC", " ".join(INVISIBLE.sub("", text).split()))


def some_of(names: list[str], most: int = 5) -> str:
    """Join the first `most` names with commas and count the rest, as in "a, b and 3 more"."""
    others = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + others
