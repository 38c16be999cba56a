"""A recipe on generated datasets that each test one weakness: crowds, specks and direction."""

import argparse
import tempfile
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from benchmarks.measure import rcnn
from rcnn.data.annotation import Annotation, Object
from rcnn.data.demo_shapes import OUTLINES
from rcnn.data.formats import voc

RIGHT = np.array([[-1, -0.3], [0, -0.3], [0, -0.8], [1, 0], [0, 0.8], [0, 0.3], [-1, 0.3]])
ARROWS = {"left": RIGHT * [-1, 1], "right": RIGHT}


class Case(NamedTuple):
    train: int
    val: int
    image_wh: tuple[int, int]
    outlines: dict
    sides: list[int]  # of an image's objects, give or take a seventh


CASES = {
    "crowd": Case(8, 4, (1200, 1200), OUTLINES, [26] * 900),
    "arrows": Case(40, 20, (400, 300), ARROWS, [60] * 4),
    "specks-5": Case(4, 2, (2739, 1826), OUTLINES, [20] * 60),
    "specks-50": Case(4, 2, (8660, 5774), OUTLINES, [20] * 60),
    "all-sizes": Case(16, 6, (3000, 2000), OUTLINES, [1000, 400, 150, 150] + [20] * 30),
}


def scene(case, random):
    """Draw objects that do not touch, on a blotchy ground with lines across it."""
    image = cv2.resize(random.integers(30, 130, (9, 12, 3), np.uint8), case.image_wh)
    for start, end in random.integers(0, case.image_wh, (12, 2, 2)).tolist():
        cv2.line(image, start, end, random.integers(0, 200, 3).tolist(), 3, cv2.LINE_AA)
    objects, is_taken = [], np.zeros(image.shape[:2], bool)
    while len(objects) < len(case.sides):
        name = str(random.choice(list(case.outlines)))
        radii = case.sides[len(objects)] / 2 * random.uniform(0.86, 1.14, 2)
        centre = random.uniform(radii, np.subtract(case.image_wh, radii + 1))
        points = (centre + case.outlines[name] * radii).round().astype(np.int32)
        x1, y1, x2, y2 = box = *points.min(0).tolist(), *(points.max(0) + 1).tolist()
        if not is_taken[y1:y2, x1:x2].any():
            colour = random.permutation(np.r_[255, random.integers(120, 256), random.integers(256)])
            cv2.fillPoly(image, [points], colour.tolist(), cv2.LINE_AA)
            is_taken[y1:y2, x1:x2] = True
            objects.append(Object(name, box))
    return image, tuple(objects)


def write_case(case, root):
    for folder in ("JPEGImages", "ImageSets/Main"):
        (root / folder).mkdir(parents=True)
    ids = [f"{number:06}" for number in range(case.train + case.val)]
    for number, image_id in enumerate(ids):
        image, objects = scene(case, np.random.default_rng(number))
        cv2.imwrite(str(root / "JPEGImages" / f"{image_id}.jpg"), image)
        voc.write(root, {image_id: Annotation(objects, image.shape[:2], f"{image_id}.jpg")})
    for split, members in (("train", ids[: case.train]), ("val", ids[case.train :])):
        (root / "ImageSets" / "Main" / f"{split}.txt").write_text("\n".join(members))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=CASES, help="by default, all")
    parser.add_argument("--recipe", default="faster")
    parser.add_argument("--work", type=Path, help="a new folder in which to keep the runs")
    given = parser.parse_args()
    print("| Case | mAP | AP | Seconds | GB |\n|---|---|---|---|---|")
    for name in given.cases or CASES:
        with tempfile.TemporaryDirectory() as scratch:
            write_case(CASES[name], (work := Path(given.work or scratch, name)) / "data")
            places = (f"--{each}={work / each}" for each in ("data", "out", "cache"))
            done = rcnn("evaluate", "--recipe", given.recipe, *places)
        scores = f"{100 * done['printed']['map']:.1f} | {100 * done['printed']['coco']['ap']:.1f}"
        print(f"| {name} | {scores} | {done['seconds']:.0f} | {done['peak_gb']:.1f} |", flush=True)


if __name__ == "__main__":
    main()
