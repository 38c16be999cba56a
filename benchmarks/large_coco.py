"""`rcnn check` on generated COCO files, with eight outlined objects in each distinct image."""

import argparse
import json
import tempfile
from pathlib import Path

import cv2
import numpy as np

from benchmarks.measure import rcnn

SIDE, OBJECTS, CLASSES = 64, 8, 80


def write_split(root, split, count, random):
    """Write the annotations one by one, so that this process stays small beside the command."""
    (root / split).mkdir()
    images = [
        {"id": n, "file_name": f"{n:07}.jpg", "width": SIDE, "height": SIDE} for n in range(count)
    ]
    categories = [{"id": number, "name": f"class {number}"} for number in range(CLASSES)]
    with open(root / f"instances_{split}.json", "w") as file:
        file.write(
            json.dumps({"images": images, "categories": categories})[:-1] + ', "annotations": ['
        )
        for image in images:
            pixels = cv2.resize(random.integers(0, 256, (12, 12, 3), np.uint8), (SIDE, SIDE))
            cv2.imwrite(str(root / split / image["file_name"]), pixels)
            for place, (x, y, w, h) in enumerate(
                random.uniform(3, 31, (OBJECTS, 4)).round(2).tolist()
            ):
                row = {"id": (number := image["id"] * OBJECTS + place), "image_id": image["id"]}
                row |= {"category_id": number % CLASSES, "bbox": [x, y, w, h], "area": w * h / 2}
                row |= {"iscrowd": 0, "segmentation": [[x, y, x + w, y, x, y + h]]}
                file.write("," * bool(number) + json.dumps(row))
        file.write("]}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=int, nargs="*", default=[10_000, 100_000])
    for count in parser.parse_args().images:
        with tempfile.TemporaryDirectory() as folder:
            (root := Path(folder, "coco")).mkdir()
            random = np.random.default_rng(0)
            for split, share in (("train", 0.95), ("val", 0.05)):
                write_split(root, split, round(share * count), random)
            done = rcnn("check", "--data", root, "--cache", Path(folder, "cache"))
            print(
                f"{count:,} images: {done['seconds']:.1f} s, {done['peak_gb']:.2f} GB", flush=True
            )


if __name__ == "__main__":
    main()
