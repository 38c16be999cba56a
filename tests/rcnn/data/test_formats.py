"""The interface between a dataset's format and everything else."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import yaml
from PIL import Image
from pycocotools.coco import COCO

from rcnn import RcnnError, open_dataset
from rcnn.data.annotation import Annotation, Entry, Object, Pair, Reading
from rcnn.data.formats import FORMATS
from tests.helpers import annotation, export, picture


@pytest.mark.parametrize("name", FORMATS)
def test_what_is_written_is_read_back(tmp_path, name):
    objects = Object("cat & dog", (0, 0, 60, 40)), Object("猫", (1.25, 2, 30.5, 9), difficult=True)
    export(tmp_path, {"JPEGImages/a.png": picture})
    FORMATS[name].write(tmp_path, {"a": Annotation(objects, (40, 60), "a.png")})
    (sample,) = open_dataset(tmp_path).images
    assert sample.boxes.round(4).tolist() == [[0, 0, 60, 40], [1.25, 2, 30.5, 9]]
    assert (sample.names, sample.difficult.tolist()) == (
        ["cat & dog", "猫"],
        [False, name == "voc"],
    )


def test_a_new_format_gets_the_splits_and_the_repairs(tmp_path, monkeypatch):
    def parse(path):
        with open(path) as file:
            rows = [line.split() for line in file]
        return Annotation(tuple(Object(name, tuple(map(float, box))) for name, *box in rows))

    def read(files):
        pairs = map(Pair, files.texts, files.images)
        return Reading([Entry(pair, partial(parse, pair.annotation.path)) for pair in pairs])

    lines = SimpleNamespace(recognises=lambda files: bool(files.texts), read=read)
    monkeypatch.setitem(FORMATS, "lines", lines)
    labels = {"train/a.txt": "cat 50 0 65 9\n" * 2, "val/b.txt": "cat 70 0 80 9"}
    dataset = open_dataset(
        export(tmp_path, labels | {"train/a.png": picture, "val/b.png": picture})
    )
    assert dataset.split("train")[0].boxes.tolist() == [[50, 0, 60, 9]]
    with pytest.raises(RcnnError, match="outside the image"):
        dataset.split("val")[0].labels  # noqa: B018


VOC = {
    "images/a.png": picture,
    "images/b.png": picture,
    "xml/a.xml": annotation(("cat", 16, 11, 45, 30)),
}
YOLO = {"classes.txt": "cat\ndog", "labels/a.txt": "0 .5 .5 .51 .5"}


@pytest.mark.parametrize(
    "others",
    [
        YOLO,
        {"labels/a.txt": "7 .1 .1 .1 .1"},  # A converter left it, without names.
        {"images/a.txt": "A cat, 3 years old.", "classes.txt": "cat"},
        {"classes.txt": "cat", "images/a.txt": ""},
        {"classes.txt": "cat", "gt/a.txt": "0 15 10 45 30"},
        {"classes.txt": "cat", "predictions/a.txt": "0 .2 .2 .1 .1 .9"},
        {"notes.json": '{"images": ['},
    ],
)
def test_voc_is_read_beside_labels_that_agree_or_are_no_dataset(tmp_path, others):
    dataset = open_dataset(export(tmp_path, VOC | others))
    assert (dataset.format, [s.boxes.tolist() for s in dataset.images]) == (
        "voc",
        [[[15, 10, 45, 30]]],
    )


@pytest.mark.parametrize(
    "change",
    [
        {"labels/a.txt": "1 .5 .5 .5 .5"},
        {"labels/a.txt": "0 .5 .5 .7 .5"},
        {"labels/b.txt": "0 .5 .5 .5 .5"},
    ],
)
def test_formats_that_differ_are_both_named_and_one_can_be_chosen(tmp_path, change):
    export(tmp_path, VOC | YOLO | change)
    with pytest.raises(RcnnError, match="data.format=voc or --set data.format=yolo"):
        open_dataset(tmp_path).images[0].labels  # noqa: B018
    assert open_dataset(tmp_path, "voc").images[0].names == ["cat"]
    assert open_dataset(tmp_path, "yolo").format == "yolo"


def test_old_labels_are_not_read_in_place_of_damaged_ones(tmp_path):
    export(tmp_path, YOLO | {"images/a.png": picture, "result.json": '{"images": ['})
    with pytest.raises(RcnnError, match="result.json is not valid JSON.*data.format=yolo"):
        open_dataset(tmp_path)
    assert open_dataset(tmp_path, "yolo").images[0].names == ["cat"]


@pytest.mark.parametrize("name", ["aquarium", "football", "cells"])
def test_a_real_set_has_the_boxes_of_its_labels_written_as_voc(real_data, tmp_path, name):
    root, expected = real_data / "suite" / name, {}
    for path in root.glob("*/labels/*.txt"):
        width, height = Image.open(path.parents[1] / "images" / f"{path.stem}.jpg").size
        names = yaml.safe_load((root / "data.yaml").read_text())["names"]
        rows = ([*map(float, line.split())] for line in path.read_text().splitlines())
        expected[path.stem] = (
            (width, height),
            [
                (names[int(k)], (x - w / 2) * width, (y - h / 2) * height, w * width, h * height)
                for k, x, y, w, h in rows
            ],
        )
    for coco in map(COCO, root.glob("*/*.json")):
        for number, image in coco.imgs.items():
            rows = [
                (coco.cats[a["category_id"]]["name"], *a["bbox"]) for a in coco.imgToAnns[number]
            ]
            expected[image["file_name"][:-4]] = (image["width"], image["height"]), rows
    for stem, (size, rows) in expected.items():
        objects = ((k, x + 1, y + 1, x + w, y + h) for k, x, y, w, h in rows)
        (tmp_path / f"{stem}.xml").write_text(annotation(*objects, size=size))
    for ours, voc in zip(open_dataset(root).images, open_dataset(tmp_path).images, strict=True):
        assert (ours.id, ours.names) == (voc.id, voc.names)
        np.testing.assert_allclose(ours.boxes, voc.boxes, atol=0.01)
