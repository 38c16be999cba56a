"""The user's data as steps declare it: which images they cover, and what they read of each."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from rcnn.data.sample import Sample
from stages.cache.files import fingerprint
from stages.data.checked import CheckedData
from stages.data.subsets import spread


@dataclass(frozen=True, eq=False)
class Split:
    """Some of a run's images. If it has a `label`, `status` says when the list has changed."""

    select: Callable[[CheckedData], list[Sample]]
    label: str = ""


ALL_IMAGES, NO_IMAGES = Split(lambda data: data.samples), Split(lambda data: [])
TRAIN = Split(lambda data: data.train, "the training list")
TEST = Split(lambda data: data.test, "the test list")
# Of long clips that are held out, 200 frames in all are enough to score.
HELD_OUT = Split(lambda data: spread([s for s in data.train if s in data.held_out], 200))


@dataclass(frozen=True, eq=False)
class ImageSource:
    """Something that each image has. `path` gives the file that `status` blames for a change."""

    digest: Callable[[CheckedData, Sample], str]
    path: Callable[[CheckedData, Sample], str | None] = lambda data, sample: None
    per_image = True


PIXELS = ImageSource(lambda data, s: data.image_digests[s], lambda data, s: s.image_path)
LABELS = ImageSource(lambda data, s: data.label_digests[s], lambda data, s: s.annotation_path)
IDS = ImageSource(lambda data, sample: sample.id)
IS_PARTLY_LABELLED = ImageSource(lambda data, sample: str(sample in data.partial))
IS_HELD_OUT = ImageSource(lambda data, sample: str(sample in data.held_out))


@dataclass(frozen=True, eq=False)
class RunSource:
    """Something that all images share, as digests by the names that `status` shows."""

    digests: Callable[[CheckedData], dict[str, str]]
    setting: str = ""  # This is the key that names the files, if one does.
    per_image = False


def fact(name: str, value: Callable[[CheckedData], object]) -> RunSource:
    """Make a source of a plain value that follows from the data."""
    return RunSource(lambda data: {name: fingerprint(value(data))})


def given_files(setting: str, paths: Callable[[], Mapping[str, Path]]) -> RunSource:
    """Make a source of the files that a setting names. Only their contents count."""

    def digests(data: CheckedData) -> dict[str, str]:
        return {name: data.cache.digests.of(path) for name, path in paths().items()}

    return RunSource(digests, setting)


CLASSES = fact("the classes", lambda data: data.classes)
ABOUT_TEST = fact("the test images' count or notes", lambda data: data.about_test)
