import numpy as np
import pytest
import torch
from torchvision import ops
from torchvision.models.detection._utils import BoxCoder

from rcnn.ops.boxes import as_boxes, clip, decode, encode, iou, match
from rcnn.ops.nms import nms
from tests.helpers import random_boxes

SEEDS = range(20)


def test_iou_is_the_devkits_without_its_plus_one():
    # VOC's (1, 1, 10, 10) and (6, 1, 15, 10) are 10×10 pixels each and share 5×10.
    assert iou(as_boxes([0, 0, 10, 10]), as_boxes([5, 0, 15, 10])) == pytest.approx(50 / 150)


def test_empty_and_touching_boxes_overlap_nothing():
    boxes = as_boxes([[3, 3, 3, 3], [0, 0, 5, 5], [5, 0, 9, 5]])
    assert iou(boxes, boxes).tolist() == [[0, 0, 0], [0, 1, 0], [0, 0, 1]]


def test_match_takes_the_first_of_equals_and_survives_no_objects():
    box = as_boxes([0, 0, 4, 4])
    overlaps, nearest = match(box, as_boxes([[9, 9, 10, 10], [0, 0, 4, 8], [0, 0, 8, 4]]))
    assert (overlaps.tolist(), nearest.tolist()) == ([0.5], [1])
    assert [a.tolist() for a in match(box, as_boxes([]))] == [[0], [-1]]


def test_deltas_by_hand():
    deltas = encode(as_boxes([0, 0, 10, 20]), as_boxes([0, 10, 20, 20]))
    assert deltas[0] == pytest.approx([0.5, 0.25, np.log(2), np.log(0.5)])


def test_wild_deltas_stay_finite():
    grown = decode(as_boxes([0, 0, 10, 10]), as_boxes([0, 0, 1e4, 1e4]))
    assert clip(grown, (30, 40)).tolist() == [[0, 0, 40, 30]]


@pytest.mark.parametrize("seed", SEEDS)
def test_geometry_agrees_with_torchvision(seed):
    random = np.random.default_rng(seed)
    a, b = random_boxes(random, 30, 60), random_boxes(random, 30, 60)
    tensors = torch.from_numpy(a), torch.from_numpy(b)
    np.testing.assert_allclose(iou(a, b), ops.box_iou(*tensors), atol=1e-6)
    expected = BoxCoder((1, 1, 1, 1)).encode_single(*tensors[::-1])
    np.testing.assert_allclose(encode(a, b), expected, atol=1e-5)
    np.testing.assert_allclose(decode(a, encode(a, b)), b, atol=1e-3)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("few", [0, 1000])
def test_nms_agrees_with_torchvision(seed, few, monkeypatch):
    monkeypatch.setattr("rcnn.ops.nms.FEW", few)
    random = np.random.default_rng(seed)
    boxes, overlap = random_boxes(random, 10 * seed, 30), random.choice([0, 0.25, 0.5, 0.75, 1])
    expected = ops.nms(torch.from_numpy(boxes), -torch.arange(len(boxes)).float(), overlap)
    assert np.flatnonzero(nms(boxes, overlap)).tolist() == expected.tolist()


def test_a_suppressed_box_suppresses_nothing():
    chain = as_boxes([[0, 0, 10, 10], [4, 0, 14, 10], [8, 0, 18, 10]])
    assert nms(chain, 0.3).tolist() == [True, False, True]
