"""A PASCAL VOC directory: its images, annotations and split lists."""

import os
from functools import cached_property
from pathlib import Path

from rcnn.dataset.sample import IMAGE_SUFFIXES, Sample
from rcnn.errors import RcnnError


class Dataset:
    def __init__(self, root: Path) -> None:
        if not root.is_dir():
            raise RcnnError(f"There is no folder {root}. Give the path of a PASCAL VOC dataset.")
        if not (root / "Annotations").is_dir():
            raise RcnnError(
                f"{root} has no Annotations folder. Give the folder that holds Annotations, "
                "JPEGImages and ImageSets, such as VOCdevkit/VOC2007."
            )
        self.root = root
        self._lists = root / "ImageSets" / "Main"

    @cached_property
    def images(self) -> list[Sample]:
        """Every annotated image, of all splits, by id."""
        annotations, pictures = str(self.root / "Annotations"), str(self.root / "JPEGImages")
        names = _by_stem(pictures, IMAGE_SUFFIXES)
        return [
            Sample(stem, f"{pictures}/{names.get(stem, stem + '.jpg')}", f"{annotations}/{name}")
            for stem, name in sorted(_by_stem(annotations, (".xml",)).items())
        ]

    def has_split(self, name: str) -> bool:
        return (self._lists / f"{name}.txt").is_file()

    def default_splits(self) -> tuple[str, str]:
        """The names of the splits to train and to score on."""
        if not self.has_split("test"):
            return "train", "val"
        if self.has_split("trainval"):
            return "trainval", "test"
        return "train+val" if self.has_split("val") else "train", "test"

    def split(self, name: str) -> list[Sample]:
        """The images of a list in ImageSets/Main, or of several joined by +, in their order."""
        samples = {sample.id: sample for sample in self.images}
        ids = dict.fromkeys(line for part in name.split("+") for line in self._lines(part))
        if missing := [image_id for image_id in ids if image_id not in samples]:
            raise RcnnError(
                f"The split {name!r} lists {len(missing)} images with no file in "
                f"{self.root / 'Annotations'}, such as {missing[0]!r}. Add those or shorten the list."
            )
        if not ids:
            raise RcnnError(f"The split {name!r} of {self.root} is empty. List image ids in it.")
        return [samples[image_id] for image_id in ids]

    def _lines(self, name: str) -> list[str]:
        path = self._lists / f"{name}.txt"
        if not path.is_file():
            others = sorted(file.stem for file in self._lists.glob("*.txt") if "_" not in file.stem)
            raise RcnnError(
                f"There is no list {path}. Write it, one image id a line, or choose other splits "
                f"(found: {', '.join(others) or 'none'})."
            )
        try:
            lines = path.read_text("utf-8-sig").splitlines()
        except UnicodeDecodeError as error:
            raise RcnnError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
        return [line.strip() for line in lines if line.strip()]


def _by_stem(folder: str, suffixes: tuple[str, ...]) -> dict[str, str]:
    names = sorted(os.listdir(folder)) if os.path.isdir(folder) else []
    visible = (name for name in names if not name.startswith("."))
    return {name.rpartition(".")[0]: name for name in visible if name.lower().endswith(suffixes)}


def open_dataset(path: str | os.PathLike[str]) -> Dataset:
    return Dataset(Path(path))
