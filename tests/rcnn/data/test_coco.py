"""COCO datasets as the labelling tools leave them. Every image is 60×40."""

import json

import numpy as np
import pytest
from pycocotools import mask as masks

from rcnn import RcnnError, open_dataset
from rcnn.data.inspection import inspect
from tests.helpers import export, picture

BOX = [15, 10, 45, 30]
CATEGORIES = [{"id": 0, "name": "pets"}, {"id": 7, "name": "cat"}]


def document(*names, size=(60, 40), **shape):
    images = [
        {"id": 5 * n, "file_name": name, "width": size[0], "height": size[1]}
        for n, name in enumerate(names)
    ]
    row = {"id": 0, "category_id": "7", "bbox": [15, 10, 30, 20]} | shape
    rows = [{"image_id": str(image["id"])} | row for image in images]
    return json.dumps({"images": images, "annotations": rows, "categories": CATEGORIES})


def pictures(*paths):
    return dict.fromkeys(paths, picture)


LAYOUTS = {
    "official": pictures("train2017/a.png", "train2017/b.png", "val2017/a.png")
    | {
        "annotations/instances_train2017.json": document("a.png", "b.png"),
        "annotations/instances_val2017.json": document("a.png"),
        "annotations/person_keypoints_val2017.json": document("a.png", bbox=[0, 0, 5, 5]),
    },
    "roboflow": pictures("train/a.png", "train/b.png", "valid/a.png")
    | {
        "train/_annotations.coco.json": document("a.png", "b.png"),
        "valid/_annotations.coco.json": document("a.png").encode("utf-16"),
    },
    "cvat": pictures("images/Train/x/a.png", "images/Train/y/a.png", "images/Validation/x/a.png")
    | {
        "annotations/instances_Train.json": document("x/a.png", "y\\a.png"),
        "annotations/instances_Validation.json": document("x/a.png"),
    },
    "divided by a script": pictures("images/a.png", "images/a.jpg", "images/c.png")
    | {
        "all.json": document("a.png", "a.jpg", "c.png"),
        "train.json": document("..\\..\\upload\\7\\a.png", "/data/a.jpg"),
        "val.json": document("images/c.png"),
        "predictions.json": '[{"image_id": 1, "category_id": 7}]',
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(tmp_path, layout):
    dataset = open_dataset(export(tmp_path, LAYOUTS[layout]))
    assert [len(dataset.split(name)) for name in ("train", "val")] == [2, 1]
    assert len({s.id for s in dataset.images}) == len({s.image_path for s in dataset.images}) == 3
    assert all((s.names, s.boxes.tolist()) == (["cat"], [BOX]) for s in dataset.images)


def samples(root, text):
    return open_dataset(export(root, {"images/a.png": picture, "result.json": text})).images


@pytest.mark.parametrize(
    "shape",
    [
        {"bbox": ["15", "10", "30.0", "20"], "area": float("nan")},
        {"bbox": [], "segmentation": [[15, 10, 20, 12, 20, 20], [45, 30, 40, 25, 40, 30]]},
        {"bbox": [0, 0, 0, 0], "segmentation": [15, 10, 45, 10, 45, 30]},
        {"bbox": [20, 5, 20, 30], "attributes": {"rotation": 90}},
    ],
)
def test_shapes(tmp_path, shape):
    assert samples(tmp_path, document("a.png", **shape))[0].boxes.round(4).tolist() == [BOX]


@pytest.mark.parametrize("seed", range(12))
def test_a_masks_box_is_that_of_its_pixels(tmp_path, seed):
    random, mask = np.random.default_rng(seed), np.zeros((40, 60), np.uint8, "F")
    for x, y in random.integers(0, 40, (3, 2)) * [1, seed % 3 > 0]:
        mask[y : y + random.integers(1, 60), x : x + random.integers(1, 9)] = 1
    outline = {"size": [40, 60], "counts": masks.encode(mask)["counts"].decode()}
    (sample,), (ys, xs) = (
        samples(tmp_path, document("a.png", bbox=None, segmentation=outline)),
        mask.nonzero(),
    )
    assert sample.boxes.tolist() == [[xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]]


def test_a_crowd_is_no_object(tmp_path):
    (sample,) = samples(tmp_path, document("a.png", iscrowd=1))
    assert (sample.names, sample.labels.crowds.tolist()) == ([], [BOX])


@pytest.mark.parametrize(
    "text, message",
    [
        (document("a.png", category_id=3), "annotation 1 (id 0, image 0): category 3 has no name"),
        (document("a.png").replace('"cat"', "null"), "category 7 has no name"),
        (document("a.png", image_id=9), "annotation 1 (id 0, image 9): no image has the id 9"),
        (document("a.png", bbox=[1, 2, 3]), "annotation 1 (id 0, image 0): it has no bbox"),
        (document("a.png", bbox=[0.1, 0.1, 0.5, 0.5]), "0–1 units"),
        (document("a.png", "b.png"), "image 5, b.png, is missing"),
        (document("a.png", size=(40, 60)), "look swapped"),
    ],
)
def test_a_fault_names_the_file_and_its_place(tmp_path, text, message):
    (fault,) = (
        f
        for found in map(inspect, samples(tmp_path, text))
        if isinstance(found, list)
        for f in found
    )
    assert message in fault and "result.json" in fault


def test_a_file_that_is_cut_short_is_refused(tmp_path):
    with pytest.raises(RcnnError, match="result.json is not valid JSON"):
        samples(tmp_path, document("a.png")[:90])
    with pytest.raises(RcnnError, match="instances_val.json is empty"):
        samples(export(tmp_path, {"instances_val.json": ""}), document("a.png"))


def test_a_name_cannot_steer_the_terminal(tmp_path):
    text = document("a.png").replace('"cat"', json.dumps("\x1b[32mcat\x1b[0m\0\a"))
    assert samples(tmp_path, text)[0].names == ["cat"]


def test_two_files_that_differ_about_an_image_are_a_fault(tmp_path):
    export(tmp_path, {"old.json": document("a.png", bbox=[1, 1, 9, 9])})
    (sample,) = samples(tmp_path, document("a.png"))
    assert "old.json and" in sample.fault and "different labels" in sample.fault


@pytest.mark.parametrize("names", [("train/a.png", "train/c.png"), ("a.png", "c.png")])
def test_a_namesake_does_not_stand_in_for_a_missing_image(tmp_path, names):
    export(tmp_path, pictures("train/a.png", "val/c.png") | {"train.json": document(*names)})
    assert ["is missing" in s.fault for s in open_dataset(tmp_path).images] == [False, True]


def test_a_test_file_without_annotations_is_not_scored(tmp_path):
    withheld = json.loads(document("t.png")) | {"annotations": []}
    export(
        tmp_path, LAYOUTS["roboflow"] | {"test/t.png": picture, "test/x.json": json.dumps(withheld)}
    )
    assert open_dataset(tmp_path).splits.defaults() == ("train", "val")


def test_a_clip_that_is_absent_does_not_borrow_the_frames_of_another(tmp_path):
    export(tmp_path, pictures("one/a.png") | {"all.json": document("one/a.png", "two/a.png")})
    faults = [sample.fault for sample in open_dataset(tmp_path).images]
    assert faults[0] == "" and "two/a.png, is missing" in faults[1]


def test_two_files_may_list_an_images_objects_in_different_orders(tmp_path):
    both = json.loads(document("a.png"))
    both["annotations"] += json.loads(document("a.png", bbox=[1, 1, 9, 9]))["annotations"]
    export(tmp_path, {"old.json": json.dumps(both | {"annotations": both["annotations"][::-1]})})
    assert samples(tmp_path, json.dumps(both))[0].names == ["cat", "cat"]
