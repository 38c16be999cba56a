"""A generated VOC dataset of coloured shapes among clutter, for the demo and the tests."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from rcnn.arrays import Array, Pixels
from rcnn.data.annotation import Annotation, Object
from rcnn.data.formats import voc
from rcnn.data.label_maps import indexed
from rcnn.data.masks import CLASS_FOLDERS, OBJECT_FOLDERS
from rcnn.ops.boxes import as_boxes, match

MASK_FOLDERS = CLASS_FOLDERS[0], OBJECT_FOLDERS[0]


def _polygon(corners: int, radii: Sequence[float] = (1,)) -> Array:
    angles = np.linspace(0, 2 * np.pi, corners, endpoint=False)
    return np.stack([np.sin(angles), -np.cos(angles)], 1) * np.resize(radii, corners)[:, None]


OUTLINES = {"disc": _polygon(48), "star": _polygon(10, (1, 0.45)), "triangle": _polygon(3)}


def write_shapes(root: Path, train: int, val: int, width: int = 256, height: int = 192) -> None:
    """Write a dataset of `train` and `val` images, with boxes, masks and split lists.

    An image depends on its number alone, and a shape's colour says nothing about its class.
    """
    for folder in ("JPEGImages", "ImageSets/Main", *MASK_FOLDERS):
        (root / folder).mkdir(parents=True, exist_ok=True)
    ids = [f"{number:06}" for number in range(train + val)]
    for number, image_id in enumerate(ids):
        image, objects, numbers = scene(np.random.default_rng(number), width, height)
        labels = np.array([0, *(sorted(OUTLINES).index(e.name) + 1 for e in objects)], np.uint8)
        for folder, values in zip(MASK_FOLDERS, (labels[numbers], numbers), strict=True):
            indexed(values).save(root / folder / f"{image_id}.png")
        Image.fromarray(image).save(root / "JPEGImages" / f"{image_id}.jpg", quality=92)
        voc.write(root, {image_id: Annotation(tuple(objects), (height, width), f"{image_id}.jpg")})
    for split, members in (("train", ids[:train]), ("val", ids[train:])):
        (root / "ImageSets" / "Main" / f"{split}.txt").write_text("\n".join(members) + "\n")


def scene(
    random: np.random.Generator, width: int, height: int
) -> tuple[Pixels, list[Object], Array]:
    """Draw an image, and return it with its objects and an (H, W) map of their numbers from 1."""
    blotches = random.integers(30, 130, (5, 6, 3), np.uint8)
    image = cv2.resize(blotches, (width, height), interpolation=cv2.INTER_CUBIC)
    for start, end in random.integers(0, (width, height), (6, 2, 2)).tolist():
        cv2.line(image, start, end, random.integers(0, 200, 3).tolist(), 3, cv2.LINE_AA)

    objects: list[Object] = []
    numbers = np.zeros((height, width), np.uint8)
    for _ in range(random.integers(2, 5)):
        name = str(random.choice(list(OUTLINES)))
        radii = random.uniform(0.14, 0.26) * min(width, height) * random.uniform(0.85, 1.15, 2)
        centre = random.uniform(radii, np.array([width, height]) - radii - 1)
        points = (centre + OUTLINES[name] * radii).round().astype(np.int32)
        box = *points.min(0).tolist(), *(points.max(0) + 1).tolist()
        if match(as_boxes(box), as_boxes([other.box for other in objects]))[0][0] < 0.05:
            colour = random.permutation(np.r_[255, random.integers(120, 256), random.integers(256)])
            cv2.fillPoly(image, [points], colour.tolist(), cv2.LINE_AA)
            objects.append(Object(name, box))
            cv2.fillPoly(numbers, [points], len(objects))
    noisy = (image + random.normal(0, 4, image.shape)).clip(0, 255).astype(np.uint8)
    return noisy, objects, numbers
