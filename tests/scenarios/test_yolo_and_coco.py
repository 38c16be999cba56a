"""The same labels in another format give the same run, and stay fresh image by image."""

import json
import shutil

import numpy as np
import pytest

from rcnn import Detector, open_dataset, read_image
from rcnn.data.formats import FORMATS
from rcnn.data.labels import Objects
from rcnn.ops.boxes import as_boxes
from rcnn.settings.learning import Train
from rcnn.training.sampling import BACKGROUND, IGNORED, label_rois
from tests.coco_oracle import oracle
from tests.project import FASTER, computed, rcnn, rcnn_json, refusal

INSTANCES = "annotations/instances_default.json"


def convert(project, name):
    images = open_dataset(project.voc).images
    labels = {s.id: s.annotation()._replace(filename=f"{s.id}.jpg") for s in images}
    shutil.rmtree(project.voc / "Annotations")
    FORMATS[name].write(project.voc, labels)


def edit(path, change):
    change(document := json.loads(path.read_text()))
    path.write_text(json.dumps(document))
    return document


@pytest.mark.parametrize("name", ["yolo", "coco"])
def test_another_format_scores_the_same_from_the_same_features(project, name):
    before = project.run("evaluate")
    convert(project, name)
    after = project.run("all", "--data", project.voc)
    assert "propose" not in computed(after) and after["map"] == pytest.approx(
        before["map"], abs=0.01
    )
    again = rcnn_json(
        "evaluate", "--data", project.voc, "--results", project.out / "coco-results.json"
    )
    assert (again["map"], again["coco"]) == (after["map"], pytest.approx(after["coco"]))
    assert again["interval"] == pytest.approx(after["interval"])
    assert "Confusion matrix" in (project.out / "report.html").read_text()


def test_one_edit_of_a_coco_file_recomputes_one_image(project):
    convert(project, "coco")
    project.run("evaluate")
    document = edit(project.voc / INSTANCES, lambda d: d["annotations"][0].update(iscrowd=1))
    assert computed(done := project.run("evaluate"))["extract"] == 1

    results = json.loads((project.out / "coco-results.json").read_text())
    scored = {sample.coco_id for sample in open_dataset(project.voc).split("val")}
    document["images"] = [image for image in document["images"] if image["id"] in scored]
    assert done["coco"] == pytest.approx(oracle(document, results), abs=1e-9)


def test_renaming_a_yolo_class_is_noticed(project):
    convert(project, "yolo")
    project.run("evaluate")
    first, *others = (names := project.voc / "classes.txt").read_text().split()
    names.write_text("\n".join(["renamed", *others]))
    assert "renamed" in (ap := project.run("evaluate")["ap"]) and first not in ap


def test_a_crowd_region_gives_no_negatives(project):
    objects = Objects(as_boxes([0, 0, 10, 10]), np.array([4]), crowds=as_boxes([0, 0, 50, 50]))
    boxes = as_boxes([[0, 0, 10, 10], [20, 20, 30, 30], [45, 0, 65, 10]])
    assert label_rois(boxes, objects, Train())[0].tolist() == [5, IGNORED, BACKGROUND]

    def cover_every_image(document):
        crowd = {"category_id": 1, "bbox": [0, 0, 160, 128], "iscrowd": 1}
        document["annotations"] += [crowd | {"image_id": each["id"]} for each in document["images"]]

    convert(project, "coco")
    edit(project.voc / INSTANCES, cover_every_image)
    svms = project.run("train-svm")["reports"]["train-svm"]
    assert {each["negatives"] for each in svms.values()} == {0}
    assert project.run("train", *FASTER)["reports"]["train"]


def test_a_class_may_have_its_own_threshold(project):
    detector, photo = Detector.load(project.out, "cpu"), project.image(14)
    everything = detector(read_image(photo), 0)
    name = everything.names[-1]
    kept = [
        n for n, s in zip(everything.names, everything.scores, strict=True) if n == name or s >= 0.3
    ]
    assert detector(read_image(photo), {name: 0}).names == kept != everything.names
    command = "predict", project.out, photo, "--device", "cpu", "--threshold"
    assert {*rcnn_json(*command, f"1, {name}=0")[0]["names"]} == {name}
    assert "no class 'cow'" in refusal(*command, "cow=0.5")
    assert [rcnn(*command, bad).exit_code for bad in ("0,5", "nan", f"{name}=", "2")] == [2] * 4


ODDITIES = [
    *("yolo-decimal-commas", "yolo-float-class", "yolo-confidence-column", "yolo-just-over-one"),
    *("yolo-names-with-gaps", "yolo-numeric-name", "yolo-exif-turned", "coco-foreign-path"),
    *("coco-repeated-annotation-ids", "coco-string-image-id", "coco-ids-differ-by-split"),
]


@pytest.mark.parametrize("name", ODDITIES)
def test_oddities_from_bug_reports(real_data, tmp_path, name):
    root = real_data / "odd-files" / name
    assert rcnn_json("check", "--data", root, "--cache", tmp_path)["problems"] == []
    first = open_dataset(root).images[0]
    assert first.names == ["0123" if "numeric" in name else "cat"]
    box = [0, 10, 96, 40] if "over-one" in name else [10, 10, 50, 40]
    np.testing.assert_allclose(first.boxes, [box], atol=0.01)
