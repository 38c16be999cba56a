"""Finding the files under a folder that could belong to a dataset."""

import os
import re
import unicodedata
from functools import cache
from pathlib import Path
from typing import NamedTuple

from rcnn.errors import RcnnError

# A file with one of these suffixes counts as an image. Any other file must begin like an image.
COMMON_SUFFIXES = ("jpg", "jpeg", "jfif", "png", "bmp", "tif", "tiff", "webp", "gif", "ppm", "avif")
IMAGE_SUFFIXES = (
    *COMMON_SUFFIXES,
    *("jpe", "mpo", "pgm", "pbm", "pnm", "heic", "heif", "hif", "jp2", "j2k", "jpx", "tga"),
)
VIDEO_SUFFIXES = (
    *("mp4", "m4v", "mov", "avi", "mkv", "webm", "wmv", "asf", "flv", "mpg", "mpeg", "mts", "m2ts"),
    *("ts", "3gp", "ogv", "m2v", "vob", "mxf", "dav", "y4m"),
    *("mjpeg", "mjpg", "h264", "h265", "hevc"),
)
NOT_IMAGES = ("xml", "txt", "mat", "json", "csv", "yaml", "yml", "toml", "md", "html", "npy", "xmp")
LITTER = ("__MACOSX", "@eaDir", "$RECYCLE.BIN")
OTHER_CHALLENGES = ("CLS-LOC", "VID")  # ILSVRC unpacks these beside DET.
PAINTED = re.compile(r"segmentation(class|object).*|.*visuali[sz]ations?|masks?", re.IGNORECASE)
ULTRALYTICS_RUNS = re.compile(r"runs/(detect|segment|obb|pose)|runs/(train|val)/exp\d*")
IMAGE_FOLDER = re.compile(r"(jpe?g|png)?_?(images?|imgs?)|photos|data", re.IGNORECASE)
LABEL_FOLDER = re.compile(r"annotations?|annots?|labels?|xmls?", re.IGNORECASE)

# These files mark the folders that rcnn itself writes.
CACHE_MARK, RUN_MARK, DRAWINGS_MARK = ".rcnn-cache", "rcnn.log", ".rcnn-drawings"
SIGNATURE = b"Drawn by rcnn"  # in a picture's comment, or at a video's end

SPLIT_NAMES = {
    "train": "train",
    "training": "train",
    "trainval": "trainval",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "eval": "val",
    "test": "test",
    "testing": "test",
}
FILLER = re.compile(
    r"(data)?sets?|data|lists?|ids|txt|im(age|g)s?|photos|labels?|annot(ation)?s?|xmls?|bbox|voc"
)


class File(NamedTuple):
    """A file under the dataset's folder. `folders` and `stem` are in Unicode NFC, for comparing."""

    folders: tuple[str, ...]  # the folders between the root and the file
    stem: str
    path: str

    @property
    def has_common_suffix(self) -> bool:
        """Whether the suffix is one that labelled photos usually have.

        A file of the same stem with a rarer suffix is a camera's original or a depth map.
        """
        return self.path.rpartition(".")[2].lower() in COMMON_SUFFIXES


class Files(NamedTuple):
    """The files under a folder, by kind. Each list is in the order of the paths."""

    images: list[File]
    xmls: list[File]
    texts: list[File]
    jsons: list[File]
    yamls: list[File]
    name_lists: list[File]  # Darknet's .names and .labels files
    tables: list[File]  # MATLAB's .mat files
    unknown: list[File]  # Their suffixes tell nothing, so any may be an image.


def normal(text: str) -> str:
    """Return the text in Unicode NFC, so that names from different systems compare equal."""
    return unicodedata.normalize("NFC", text)


def split_in_name(name: str) -> tuple[str, str] | None:
    """Return the split in a folder's or list's name, and its other words without filler.

    "TrainSet" gives ("train", ""), "cells_valid" gives ("val", "cells") and "test tube" gives
    ("test", "tube"). A name with no split, or with several, gives None.
    """
    words = [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]
    splits = [SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES]
    rest = [word for word in words if word not in SPLIT_NAMES and not FILLER.fullmatch(word)]
    return (splits[0], " ".join(rest)) if len(splits) == 1 else None


@cache
def split_of(folders: tuple[str, ...]) -> tuple[str, str] | None:
    """Return `split_in_name` of the deepest folder that names a split.

    A folder whose name has no other words takes priority, at any depth.
    """
    named = [found for name in reversed(folders) if (found := split_in_name(name))]
    return min(named, key=lambda found: bool(found[1]), default=None)


def find_files(path: Path) -> tuple[Path, Files]:
    """Return the folder that `path` is, or that the YAML file describes, and the files under it."""
    if path.is_dir():
        return path, _files_under(str(path))
    if not path.is_file() or path.suffix.lower() not in (".yaml", ".yml"):
        raise RcnnError(
            f"There is no folder {path}. Give --data or --voc an unpacked dataset or a YOLO .yaml."
        )
    files = _files_under(str(path.parent))
    own = File((), normal(path.stem), str(path))
    return path.parent, files._replace(yamls=[own], xmls=[], jsons=[])


def _files_under(root: str) -> Files:
    """List the files that could belong to a dataset.

    Hidden files, archive litter, masks, visualisations, caches, and the runs of rcnn and of
    Ultralytics are left out.
    """
    found = Files(*([] for _ in Files._fields))
    kinds = {"xml": found.xmls, "txt": found.texts, "json": found.jsons, "mat": found.tables}
    kinds |= dict.fromkeys(("yaml", "yml"), found.yamls)
    kinds |= dict.fromkeys(("names", "labels"), found.name_lists)
    kinds |= dict.fromkeys(IMAGE_SUFFIXES, found.images)

    def visit(path: str, folders: tuple[str, ...], above: frozenset[str]) -> None:
        try:
            entries = sorted(os.scandir(path), key=lambda entry: entry.name)
        except OSError as error:
            raise RcnnError(f"Cannot list {path}: {error.strerror}. Allow or move it.") from error
        if folders and any(e.name in (CACHE_MARK, RUN_MARK, DRAWINGS_MARK) for e in entries):
            return
        if any(ULTRALYTICS_RUNS.fullmatch("/".join(folders[-depth:])) for depth in (2, 3)):
            return
        unwanted = LITTER + OTHER_CHALLENGES * any(entry.name == "DET" for entry in entries)
        for entry in entries:
            name = normal(entry.name)
            stem, _, suffix = name.rpartition(".")
            if name.startswith(".") or name in unwanted:
                continue
            if entry.is_dir():
                if (real := os.path.realpath(entry.path)) not in above:  # Links may loop.
                    visit(entry.path, (*folders, name), above | {real})
            elif stem and suffix.lower() in kinds:
                kinds[suffix.lower()].append(File(folders, stem, entry.path))
            elif suffix.lower() not in NOT_IMAGES:
                found.unknown.append(File(folders, stem or name, entry.path))

    visit(root, (), frozenset([os.path.realpath(root)]))
    labels = found.xmls or [*found.texts, *found.jsons]
    return found._replace(images=_photos(found.images, found.unknown, labels))


def _photos(images: list[File], unknown: list[File], annotations: list[File]) -> list[File]:
    """Return the images that are not masks or visualisations, including any with an odd suffix."""
    # A folder called "mask" holds a class's photos if labels lie in a folder of the same name.
    labelled = {name for folders in {file.folders for file in annotations} for name in folders}

    @cache
    def is_painted(folders: tuple[str, ...]) -> bool:
        return any(PAINTED.fullmatch(name) and name not in labelled for name in folders)

    photos = [image for image in images if not is_painted(image.folders)]
    others = [other for other in unknown if not is_painted(other.folders)]
    photos += _images_among(others, annotations, photos)
    # A "mask" folder beside other classes' folders is a class too, if no file in it shares a stem
    # with a photo.
    stems, wanted = ({file.stem for file in files} for files in (photos, annotations))
    parents = {photo.folders[:-1] for photo in photos if photo.stem in wanted}
    masks = [i for i in images if is_painted(i.folders) and _could_be_a_class(i.folders)]
    true_masks = {m.folders for m in masks if m.stem in stems or m.folders[:-1] not in parents}
    return photos + [m for m in masks if m.folders not in true_masks and m.stem in wanted]


@cache
def _could_be_a_class(folders: tuple[str, ...]) -> bool:
    *above, name = folders
    return name.lower() in ("mask", "masks") and any(
        IMAGE_FOLDER.fullmatch(parent) and parent.lower() != "data" for parent in above[-1:]
    )


def _images_among(others: list[File], annotations: list[File], images: list[File]) -> list[File]:
    """Return the `others` that hold an image and are named like an annotation that lacks one."""
    wanted = {file.stem for file in annotations} - {image.stem for image in images}
    whole = (other._replace(stem=normal(os.path.basename(other.path))) for other in others)
    named = {file.path: file for file in (*whole, *others) if file.stem in wanted}
    if not named:
        return []
    from rcnn.data.decoding import is_image

    return [file for path, file in named.items() if os.path.isfile(path) and is_image(path)]


def path_parts(path: str) -> list[str]:
    """Split a path of any system into its names, of which there is always one."""
    parts = [part for part in re.split(r"[/\\]", normal(path.strip())) if part.strip(".")]
    return parts or [""]


def without_image_suffix(name: str) -> str:
    stem, _, suffix = name.rpartition(".")
    return stem if stem and suffix.lower() in IMAGE_SUFFIXES else name


def shared_length(a: tuple[str, ...], b: tuple[str, ...]) -> int:
    """Return the number of leading folder names that two paths have in common."""
    return len(os.path.commonprefix([a, b]))


def is_video(path: Path) -> bool:
    return path.suffix[1:].lower() in VIDEO_SUFFIXES


def is_drawing(path: Path) -> bool:
    """Tell whether rcnn drew this picture or video."""
    with open(path, "rb") as file:
        if is_video(path):
            file.seek(max(path.stat().st_size - len(SIGNATURE), 0))
        return SIGNATURE in file.read(1024)  # In a PNG, the palette comes before the comment.
