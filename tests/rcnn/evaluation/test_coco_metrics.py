"""COCO's figures against pycocotools, through the files that both read."""

import json

import numpy as np
import pytest

from rcnn.data.coco_ids import CocoIds
from rcnn.errors import RcnnError
from rcnn.evaluation.coco import coco_metrics
from rcnn.evaluation.coco_results import read_coco_results, write_coco_results
from rcnn.evaluation.result_files import ClassResults
from tests.coco_oracle import as_coco, oracle
from tests.helpers import labels, random_boxes
from tests.project import rcnn_json


def random_case(seed):
    """Boxes on a coarse grid and few scores, so that ties and exact thresholds abound."""
    random, rows, results = np.random.default_rng(seed), [], []
    images = [
        {"id": int(i), "file_name": f"{n}.jpg"} for n, i in enumerate(random.permutation(30)[:7])
    ]

    def some(image, count):
        boxes = {*map(tuple, (32 * random_boxes(random, count, 5)).tolist())}
        for x1, y1, x2, y2 in sorted(boxes):
            category = int(random.choice([2, 9, 11], p=[0.7, 0.25, 0.05]))
            yield {
                "image_id": image["id"],
                "category_id": category,
                "bbox": [x1, y1, x2 - x1, y2 - y1],
            }

    for image in images:
        for row in some(image, random.choice([0, 3, 12])):
            area = row["bbox"][2] * row["bbox"][3] * random.choice([1, 0.5, 0.1])
            rows.append(
                row | {"id": len(rows) + 1, "area": area, "iscrowd": int(random.random() < 0.2)}
            )
        for count in random.choice([0, 60], 3):
            results += (row | {"score": random.integers(6) / 5} for row in some(image, count))
    categories = [{"id": number, "name": f"class {20 - number}"} for number in (2, 9, 11)]
    return {"images": images, "annotations": rows, "categories": categories}, results


@pytest.mark.parametrize("seed", range(40))
def test_crowds_ties_and_empty_images(tmp_path, seed):
    dataset, results = random_case(seed)
    (tmp_path / "val.json").write_text(json.dumps(dataset))
    (found := tmp_path / "found.json").write_text(json.dumps(results))
    ours = rcnn_json("evaluate", "--data", tmp_path, "--results", found)["coco"]
    assert ours == pytest.approx(oracle(dataset, results), abs=1e-9)


def test_a_difficult_object_excuses_one_detection_and_there_is_no_cap(tmp_path):
    boxes = np.array([[20 * n, 0, 20 * n + 10.25, 10] for n in range(300)])
    truth = {"a": labels(*(("cat", box, n == 0) for n, box in enumerate(boxes)))}
    results = {"cat": ClassResults(["a"] * 301, np.linspace(1, 0.1, 301), boxes[[0, *range(300)]])}
    ids = CocoIds({"a": "a"}, {"cat": 1})
    write_coco_results(path := tmp_path / "found.json", results, ids)
    ours = coco_metrics(truth, results)
    assert ours == pytest.approx(oracle(as_coco(truth, ids), json.loads(path.read_text())))
    assert (ours["ap"], ours["large"]) == (pytest.approx(299 / 300), None)


def read(path, *categories, image=7, bbox=(1, 2, 3, 4)):
    rows = [{"image_id": image, "category_id": k, "bbox": bbox, "score": 1} for k in categories]
    path.write_text(json.dumps(rows))
    results, _ = read_coco_results(path, CocoIds({"007": 7}, {"a": 1, "b": 2, "c": 3}), [], {})
    return "".join(name for name, found in results.items() if found.ids == ["007"])


def test_foreign_categories_count_from_whichever_of_0_and_1_fits(tmp_path):
    path = tmp_path / "found.json"
    assert (read(path, 0, 1), read(path, 2, 3, image="007")) == ("ab", "bc")
    for categories, message in ((1, 2), "from 0 or from 1"), ((0, 3), "category id 0"):
        with pytest.raises(RcnnError, match=message):
            read(path, *categories)
    assert read(path, "0", bbox=["1", "2.5", "3", "4"]) == "a"
    with pytest.raises(RcnnError, match="No image_id"):
        read(path, 0, image=8)
    with pytest.raises(RcnnError, match="detection 1: its size is negative"):
        read(path, 0, bbox=(9, 9, -3, 4))


@pytest.mark.parametrize("naming", ["id", "file_name"])
def test_ids_are_not_taken_for_stems_nor_for_another_splits_categories(tmp_path, naming):
    results = []
    for split, numbers, names in ("val", (0, 1), "ab"), ("test", (2, 3), "ba"):
        images = [{"id": (n + 1) % 4, "file_name": f"{n}.jpg"} for n in numbers]
        rows = [
            {"image_id": i["id"], "category_id": 1, "bbox": [9 * i["id"], 0, 5, 5]} for i in images
        ]
        categories = [{"id": number, "name": name} for number, name in enumerate(names, 1)]
        dataset = {"images": images, "annotations": rows, "categories": categories}
        (tmp_path / f"{split}.json").write_text(json.dumps(dataset))
        for n, row in zip(numbers, rows, strict=True):
            by_stem = {"image_id": n, "file_name": f"{n}.jpg"} if naming == "file_name" else {}
            results.append(row | {"score": 1} | by_stem)
    (found := tmp_path / "found.json").write_text(json.dumps(results))
    ours = rcnn_json("evaluate", "--data", tmp_path, "--results", found, "--test-split", "val")
    assert (ours["ap"], ours["other_images"], ours["unscored"]) == ({"a": 1}, 2, [])
