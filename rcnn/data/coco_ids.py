"""The ids that stand for images and classes in a COCO results file, for a dataset of any format."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import count
from typing import NamedTuple, Self

from rcnn.data.sample import Sample


class CocoIds(NamedTuple):
    """COCO's image id for each of ours, and its category id for each class name."""

    images: dict[str, int | str]
    categories: dict[str, int]

    @classmethod
    def of(cls, samples: Sequence[Sample], names: Iterable[str], final: Mapping[str, str]) -> Self:
        """Take the ids in those images' label files, where `final` gives some classes new names.

        Otherwise an image's id is ours, as a number if they all are, and the classes count on from
        any stated numbers in the order of their names.
        """
        choices: list[list[int | str | None]] = [
            [sample.coco_id for sample in samples],
            [int(sample.id) if sample.id.isdecimal() else None for sample in samples],
            [sample.id for sample in samples],
        ]
        ids = next((c for c in choices if len({*c} - {None}) == len(samples)), choices[-1])
        images = {s.id: own for s, own in zip(samples, ids, strict=True) if own is not None}
        stated = _renumbered(next((s.class_numbers for s in samples if s.class_numbers), {}), final)
        others, further = (
            sorted({*names} - stated.keys()),
            count(max(stated.values(), default=0) + 1),
        )
        return cls(images, {**stated, **dict(zip(others, further, strict=False))})

    def in_order[Value](self, by_image: Mapping[str, Value]) -> dict[str, Value]:
        """Sort a mapping from our image ids by COCO's, which is how pycocotools breaks ties."""
        are_numbers = all(isinstance(each, int) for each in self.images.values())
        ids = self.images if are_numbers else {k: str(v) for k, v in self.images.items()}
        return {image: by_image[image] for image in sorted(by_image, key=ids.__getitem__)}


def _renumbered(numbers: Mapping[str, int], final: Mapping[str, str]) -> dict[str, int]:
    """Return the numbers by the classes' `final` names.

    Where classes merge, the one that keeps its name gives the number.
    """
    renamed_first = sorted(numbers, key=lambda name: name not in final)
    return {final.get(name, name): numbers[name] for name in renamed_first}
