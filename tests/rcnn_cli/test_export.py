"""The refusals of `export`. tests/scenarios/test_without_torch.py runs exported files."""

import numpy as np

from rcnn.inference.export_check import has_twins
from tests.helpers import random_boxes
from tests.project import refusal


def test_selective_search_is_refused_with_a_way_out(project, tmp_path):
    message = refusal("export", project.out, "--to", tmp_path / "a.onnx")
    assert "selective search" in message and "--recipe faster" in message
    assert not (tmp_path / "a.onnx").exists()


def test_no_other_file_is_replaced(project, tmp_path):
    (own := tmp_path / "own.onnx").write_bytes(b"\x08\x0a\x12\x07pytorch")
    assert "another --to" in refusal("export", project.out, "--to", own)
    assert ".onnx" in refusal("export", project.out, "--to", project.out / "model" / "model.json")


def test_the_check_notices_wrong_boxes_scores_and_classes():
    boxes, scores = random_boxes(np.random.default_rng(0), 10), np.geomspace(0.9, 0.01, 10)
    right = boxes, scores, (classes := np.arange(10) % 2)
    assert has_twins(right, [each[1:] for each in right])
    assert not has_twins(right, [each[:5] for each in right])
    assert not has_twins(right, (boxes * 1.2, scores, classes))
    assert not has_twins(right, (boxes, scores * 0.8, classes))
    assert not has_twins(right, (boxes, scores, 1 - classes))
