"""What describes a YOLO dataset: its class names, and the splits in its YAML file."""

import math
import re
from collections import defaultdict
from functools import cache
from typing import Any

from rcnn.data.files import File, Files, path_parts, shared_length, split_of
from rcnn.data.formats.yolo.rows import Legend
from rcnn.data.limits import MAX_LABEL_BYTES, refuse_large_file
from rcnn.data.split_lists import usual_name
from rcnn.errors import RcnnError
from rcnn.text import class_name, read_text

NAME_TEXTS = re.compile(r"_?(class(es)?([-_]?names)?|labels|names|.*\.names)", re.IGNORECASE)
NUMBERED = re.compile(r"(\d+)\s*[:\s]\s*(.+)")
PATH_LINE = re.compile(r'"[A-Za-z]:\\.*"|(?<=: )"[.\w]+\\(?![uUx][0-9A-Fa-f]{2}).*"')
SPLITS = "train", "val", "test"


class Description:
    """The dataset's YAML file, if it has one, and its lists of class names."""

    def __init__(self, files: Files) -> None:
        self._files = files
        self.name_texts = [text for text in files.texts if NAME_TEXTS.fullmatch(text.stem)]
        self._yamls = found = {f: stated for f in files.yamls if (stated := _read_yaml(f.path))}
        top = min((len(file.folders) for file in found), default=0)
        rivals = [file for file in found if len(file.folders) == top]
        self._yaml = rivals[0] if rivals else None
        self._stated = found[self._yaml] if self._yaml else {}
        self.unfound: dict[str, str] = {}  # A split's path that means nothing here, for messages.
        for other in rivals[1:]:
            if self._meaning(other, found[other]) != self._meaning(rivals[0], self._stated):
                raise RcnnError(
                    f"{rivals[0].path} and {other.path} give different classes or splits. "
                    "Give --data the one that you mean."
                )
        self.legend = cache(self._legend)

    def splits(self) -> dict[str, list[File]]:
        """Return the images, or the lists, that the YAML file's paths mean."""
        found = self._members(self._yaml, self._stated) if self._yaml else {}
        # Ultralytics insists on a `val`, so people without one repeat another split's path.
        if found.get("test") in (found.get("val"), found.get("train")):
            found.pop("test", None)
        if found.get("val") != found.get("train"):
            return found
        return {name: found[name] for name in found if name != "val" and "test" in found}

    def _meaning(self, yaml: File, stated: dict[str, Any]) -> object:
        return _legend_of(stated, yaml.path).names, self._members(yaml, stated)

    def _members(self, yaml: File, stated: dict[str, Any]) -> dict[str, list[File]]:
        places: dict[tuple[str, ...], list[File]] = defaultdict(list)
        for image in self._files.images:
            for depth in range(len(yaml.folders), len(image.folders)):
                places[image.folders[len(yaml.folders) : depth + 1]].append(image)
        for text in self._files.texts:
            places[*text.folders[len(yaml.folders) :], f"{text.stem}.txt"].append(text)
        found, below = defaultdict[str, list[File]](list), str(stated.get("path", ""))
        for key in (key for key in stated if usual_name(key) in SPLITS):
            for path in stated[key] if isinstance(stated[key], list) else [stated[key]]:
                if not isinstance(path, str) or not path:
                    continue
                if meant := _meant(yaml, (f"{below}/{path}", path), [*places]):
                    found[usual_name(key)] += places[meant]
                else:
                    self.unfound[usual_name(key)] = f"{path} in {yaml.path}"
        return dict(found)

    def _legend(self, folders: tuple[str, ...]) -> Legend | None:
        """Return the names for the labels in a folder: the YAML file's, or the nearest list's."""
        lists = [*self._files.name_lists, *self.name_texts]
        if not self._yaml:
            return _nearest_names(lists, folders)
        legend = _legend_of(self._stated, self._yaml.path)
        # LabelImg keeps its list beside what it has numbered, and a merged set may keep its YAML.
        others = [_read_names(file.path) for file in lists if file.folders == folders]
        for file, stated in self._yamls.items():
            if file.folders != self._yaml.folders and file.folders == folders[: len(file.folders)]:
                others.append(_legend_of(stated, file.path))
        for other in others:
            for number, name in other.names.items():
                if name in legend.names.values() and legend.names.get(number, name) != name:
                    raise RcnnError(
                        f"{other.source} numbers {name!r} {number}, which in {legend.source} is "
                        f"{legend.names[number]!r}. Correct or remove one of them."
                    )
        return legend


def _nearest_names(lists: list[File], folders: tuple[str, ...]) -> Legend | None:
    """Read the nearest list. Of equals, Darknet's obj.names is the one for a folder called obj."""

    def nearness(file: File) -> tuple[int, ...]:
        is_its_own = any(folder.startswith(file.stem) for folder in folders if folder != "labels")
        return shared_length(file.folders, folders), -len(file.folders), is_its_own

    best = max(map(nearness, lists), default=None)
    found = [_read_names(file.path) for file in lists if nearness(file) == best]
    for other in found[1:]:
        if other.names != found[0].names:
            raise RcnnError(
                f"{found[0].source} and {other.source} name different classes. Move one away."
            )
    return found[0] if found else None


def _meant(
    yaml: File, spellings: tuple[str, ...], places: list[tuple[str, ...]]
) -> tuple[str, ...] | None:
    """Return the folder or list whose own path is the longest ending of the first that has one.

    A path's beginning is usually wrong. Its last names must agree about the split, so that an
    absent `test/images` is not taken for `images`.
    """
    for path in spellings:
        parts = tuple(path_parts(path))
        gaps = {
            place: abs(len(place) - len(parts)) for place in places if _ends_alike(place, parts)
        }
        least = min(gaps.values(), default=0)
        if len(best := [place for place in gaps if gaps[place] == least]) > 1:
            raise RcnnError(
                f"{spellings[-1]} in {yaml.path} could be {'/'.join(best[0])} or "
                f"{'/'.join(best[1])}. Write the whole path."
            )
        if best:
            return best[0]
    return None


def _ends_alike(place: tuple[str, ...], parts: tuple[str, ...]) -> bool:
    shared = shared_length(*(tuple(map(str.lower, each[::-1])) for each in (place, parts)))
    is_same_split = shared > 1 or split_of(parts[-2:]) in (None, split_of(place))
    return 0 < shared == min(len(place), len(parts)) and is_same_split


def _read_yaml(path: str) -> dict[str, Any] | None:
    """Return a YAML file's entries if it names classes. Every value stays text, as it was typed."""
    refuse_large_file(path, MAX_LABEL_BYTES)
    with open(path, "rb") as file:
        if not re.search(rb"\bnames\W?\s*:", file.read().replace(b"\0", b"")):
            return None
    import yaml

    # In double quotes, YAML would take the backslashes of a Windows path for escapes.
    text = PATH_LINE.sub(lambda found: found[0].replace("\\", "/"), read_text(path))
    try:
        stated = yaml.load(text.expandtabs(2), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        cause = " ".join(str(error).replace('in "<unicode string>",', "at").split())
        raise RcnnError(f"{path} is not valid YAML: {cause} Correct it.") from error
    return stated if isinstance(stated, dict) and stated.get("names") else None


def _legend_of(stated: dict[str, Any], path: str) -> Legend:
    names, shape = stated["names"], stated.get("kpt_shape") or [0]
    try:
        pairs = names.items() if isinstance(names, dict) else enumerate([] + names)
        numbered = {int(number): class_name(name) for number, name in pairs}
        return Legend(numbered, path, math.prod(map(int, shape)))
    except (TypeError, ValueError) as error:
        raise RcnnError(
            f"{path} needs names as [cat, dog] or as lines such as `0: cat`, and any kpt_shape "
            "as [17, 3]. Correct it."
        ) from error


def _read_names(path: str) -> Legend:
    """Read a name from each line. The lines count from 0, unless each begins with that number."""
    refuse_large_file(path, MAX_LABEL_BYTES)
    lines = [*map(class_name, read_text(path).strip().split("\n"))]
    lines = [line for line in lines if not line.startswith("# ")]
    if len(lines) > 1 and lines[0] == str(len(lines) - 1) and not lines[1].isdecimal():
        lines = lines[1:]  # The first line counts the others.
    numbered = [NUMBERED.fullmatch(line) for line in lines]
    if all(found and int(found[1]) == place for place, found in enumerate(numbered)):
        lines = [found[2] for found in numbered if found]
    if not any(lines[1::2]):  # A doubled line ending leaves every other line blank.
        lines = lines[::2]
    return Legend(dict(enumerate(lines)), path)
