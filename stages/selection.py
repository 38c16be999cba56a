"""Which images a run trains and scores on, before any of them is opened."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from rcnn.dataset import Dataset
from rcnn.dataset.sample import Sample


class Selection(NamedTuple):
    train_split: str
    test_split: str
    train: list[Sample]
    test: list[Sample]


def select(
    datasets: Sequence[Dataset], train_split: str | None, test_split: str | None, background: bool
) -> Selection:
    """The first dataset is scored, and the others add all but their test split to training."""
    first, *others = (dataset.splits for dataset in datasets)
    defaults = first.defaults()
    # VOC 2007 comes as two archives, and the scored one has nothing to train on.
    own = train_split or first.has_training or not others
    train_split, test_split = train_split or defaults[0], test_split or defaults[1]
    train = first.get(train_split) if own else []
    train += [sample for other in others for sample in other.get(other.all_but_test())]
    train_split = train_split if own else others[0].all_but_test()
    test = first.get(test_split)

    def usable(samples: list[Sample]) -> list[Sample]:
        return [s for s in dict.fromkeys(samples) if background or s.annotation_path or s.fault]

    # A test split whose labels are withheld still gets result files, to submit.
    withheld = not any(sample.annotation_path for sample in test)
    names = short_name(train_split), short_name(test_split)
    return Selection(*names, usable(train), test if withheld else usable(test))


def short_name(split: str) -> str:
    """A list file goes by its stem."""
    return Path(split).stem if Path(split).is_absolute() else split
