"""Split lists: finding them, and matching their lines to images."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from rcnn.dataset.files import SPLIT_NAMES, File, normal, split_in_name
from rcnn.dataset.pairing import without_image_suffix
from rcnn.dataset.sample import Sample
from rcnn.errors import RcnnError

FLAG_COLUMN = re.compile(r"[\s,;]+[-+]?\d+$")


def usual_name(name: str) -> str:
    return SPLIT_NAMES.get(name.lower(), name)


def find_lists(texts: list[File]) -> dict[str, str]:
    """Paths by name. Those of ImageSets/Main go by stem, and others as "Segmentation/val"."""
    below: dict[tuple[str, ...], list[File]] = defaultdict(list)
    for text in texts:
        names = [name.lower() for name in text.folders]
        if "imagesets" in names:
            below[text.folders[names.index("imagesets") + 1 :]].append(text)
    main = next((key for key in below if "/".join(key).lower() in ("main", "det")), ())
    if not below:  # then lists lie loose, and only their names tell them from other text
        loose = [text for text in texts if _plain_split(text.stem)]
        below[main] = sorted(loose, key=lambda text: -len(text.folders))
    lists = {"/".join([*key, text.stem]): text.path for key in below for text in below[key]}
    by_meaning = {split: text.path for text in below[main] if (split := _plain_split(text.stem))}
    return lists | by_meaning | {usual_name(text.stem): text.path for text in below[main]}


def _plain_split(stem: str) -> str | None:
    """For "train_list", "train.txt" or "val2017", but not "cat_train" or ILSVRC's "train_7"."""
    found = split_in_name(stem)
    return found[0] if found and not found[1] and not re.search(r"_\d{1,3}$", stem) else None


def read_lines(path: str) -> list[str]:
    try:
        text = Path(path).read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise RcnnError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except OSError as error:
        raise RcnnError(f"Cannot read {path}: {error.strerror}. Restore it.") from error
    return [line.strip() for line in normal(text).split("\n") if line.strip()]


class Finder:
    """Looks images up by id, or by any ending of their paths that only one of them has."""

    def __init__(self, samples: Iterable[tuple[Sample, File]]) -> None:
        self._samples = list(samples)
        self._by_id = {sample.id: sample for sample, _ in self._samples}
        self._by_ending: dict[str, Sample | None] = {}

    def find(self, line: str) -> Sample | None:
        if line in self._by_id:
            return self._by_id[line]
        self._by_ending = self._by_ending or self._endings()
        for spelling in _spellings(line):
            if spelling in self._by_id or spelling in self._by_ending:
                return self._by_id.get(spelling) or self._by_ending[spelling]
        return None

    def _endings(self) -> dict[str, Sample | None]:
        endings: dict[str, Sample | None] = {}
        for sample, file in self._samples:
            parts = (*file.folders, without_image_suffix(file.stem))
            for start in range(len(parts)):
                ending = "/".join(parts[start:])
                endings[ending] = None if ending in endings else sample
        return endings


def _spellings(line: str) -> Iterator[str]:
    """The line as it is, then without a flag column, a suffix and another machine's folders."""
    line = line.replace("\\", "/")
    bare = FLAG_COLUMN.sub("", line).strip('"')
    yield from (line, without_image_suffix(line), bare)
    parts = without_image_suffix(bare.removesuffix(".xml")).split("/")
    for start in range(len(parts) if parts[-1] != bare.rpartition("/")[2] else 1):
        yield "/".join(parts[start:])
