import numpy as np
import pytest

from rcnn.evaluation.result_files import split_results
from rcnn.modeling.features.pooled import ImageMaps, PooledRegions
from rcnn.modeling.features.regions import FeatureTable
from rcnn.modeling.linear_head import Linear, LinearHead
from rcnn.modeling.postprocessing import per_class_nms
from rcnn.ops.boxes import as_boxes, iou
from rcnn.ops.nms import nms, overlap_with_better
from rcnn.settings import Pooling, Settings
from tests.helpers import random_boxes


def candidates(proposals, scores, deltas=None, **detect):
    """With features that are the wanted outputs, and heads that pass them through."""
    scores = np.array(scores, np.float16).reshape(len(proposals), -1)
    count = scores.shape[1]
    layers = {"fc7": scores, "pool5": np.array(deltas, np.float16)}
    regressors = None if deltas is None else Linear(np.eye(4 * count), np.zeros(4 * count))
    heads = LinearHead(Linear(np.eye(count), np.zeros(count)), regressors)
    settings = Settings(features={"layer": "fc7", "box_layer": "pool5"}, detect=detect)
    scored = heads.score(as_boxes(proposals), FeatureTable(layers), (100, 100), settings)
    return per_class_nms(scored, settings.detect)


@pytest.mark.parametrize("nms_first, kept", [(False, [True, False]), (True, [True, True])])
def test_nms_sees_the_boxes_after_or_before_regression(nms_first, kept):
    apart, onto_first = [[0, 0, 10, 10], [10, 0, 20, 10]], [[0, 0, 0, 0], [-1, 0, 0, 0]]
    found = candidates(apart, [2, 1], onto_first, nms_first=nms_first)
    assert found.boxes.tolist() == [[0, 0, 10, 10]] * 2
    assert found.kept.tolist() == kept


def test_each_class_has_its_own_nms_and_its_own_regressor():
    found = candidates([[0, 0, 10, 10]], [[1, 2]], [[0, 0, 0, 0, 0.25, 0, 0, 0]])
    assert found.boxes[found.kept].tolist() == [[0, 0, 10, 10], [2.5, 0, 12.5, 10]]


def test_boxes_stay_inside_the_image_and_keep_an_area():
    found = candidates([[90, 0, 100, 10]] * 2, [2, 1], [[0.5, 0, 0, 0], [3, 0, 0, 0]])
    assert found.boxes.tolist() == [[95, 0, 100, 10], [90, 0, 100, 10]]


def test_the_limits_on_one_image():
    boxes = random_boxes(np.random.default_rng(0), 4)
    assert candidates(boxes, [-2, 1, 3, 0], min_score=-1).scores.tolist() == [3, 1, 0]
    assert candidates(boxes, [-2, 1, 3, 0], candidates=2).scores.tolist() == [3, 1]
    assert candidates(boxes, [-2, 1, 3, 0], min_score=9).boxes.shape == (0, 4)


def test_voting_moves_a_box_towards_those_it_suppressed():
    found = candidates([[0, 0, 10, 10], [0, 0, 10, 14], [50, 0, 60, 10]], [1, 0.5, 0], vote=0.5)
    bottom = (10 * np.e + 14) / (np.e + 1)  # half a margin is a factor of e
    np.testing.assert_allclose(found.survivors().boxes, [[0, 0, 10, bottom], [50, 0, 60, 10]])


def test_rescoring_averages_the_margins_before_and_after_regression():
    columns = np.tile(np.arange(8, dtype=np.float16), (8, 1))[..., None]  # a cell's value is its x
    boxes, pooling = as_boxes([0, 0, 20, 20]), Pooling(grids=[1], context=0)
    maps = ImageMaps((80, 80), [(80, 80)], {"pool5": [columns]})
    two_widths_right = Linear(np.zeros((1, 4), np.float32), np.float32([2, 0, 0, 0]))
    heads = LinearHead(Linear(np.ones((1, 1), np.float32), np.zeros(1)), two_widths_right)
    layers = {"method": "map", "layer": "pool5", "box_layer": "pool5"}
    settings = Settings(features=layers, detect={"rescore": True})
    features = PooledRegions(maps, boxes, pooling, None)
    found = heads.score(boxes, features, (80, 80), settings)
    assert found.scores.tolist() == pytest.approx([(0.5 + 4.5) / 2])


def test_sppnet_caps_what_nms_leaves():
    boxes, scores = [[0, 0, 10, 10]] * 2 + [[20, 0, 30, 10], [40, 0, 50, 10]], [4, 3, 2, 1]
    assert candidates(boxes, scores, candidates=2).survivors().scores.tolist() == [4]
    assert candidates(boxes, scores, candidates=2, caps_after_nms=True).scores.tolist() == [4, 2]


def test_the_cap_over_a_split_equals_the_papers_before_nms():
    random = np.random.default_rng(0)
    boxes = [random_boxes(random, 30) for _ in range(5)]
    scores = random.permutation(150).reshape(5, 30)
    images = [(str(i), candidates(boxes[i], scores[i])) for i in range(5)]
    expected = []
    for i in range(5):
        order = [j for j in np.argsort(-scores[i]) if scores[i, j] >= 150 - 8 * 5]
        expected += [(str(i), score) for score in scores[i, order][nms(boxes[i][order], 0.3)]]
    ids, found, _ = split_results(images, ["a"], mean_candidates=8)["a"]
    assert list(zip(ids, found, strict=True)) == expected


def test_soft_nms_lowers_a_kept_box_by_its_overlap_with_a_better_kept_one():
    boxes = [[0, 0, 10, 10], [1, 0, 10, 10], [5, 0, 15, 10], [13, 0, 25, 10], [50, 0, 60, 10]]
    found = candidates(boxes, [3, 2.5, 2, 1.5, 1.25], nms=0.5, soft_nms=3, per_image=2)
    assert found.scores == pytest.approx([3, 2.5, 1.25, 1.5 - 3 / 10, 2 - 3 / 3])
    assert found.boxes[:, 0].tolist() == [0, 1, 50, 13, 5]
    assert found.kept.tolist() == [True, False, True, False, False]


@pytest.mark.parametrize("count", [0, 1, 300])
def test_the_overlap_with_better_boxes_is_that_of_a_plain_loop(count):
    boxes = random_boxes(np.random.default_rng(0), count)
    expected = [iou(boxes[n, None], boxes[:n]).max(initial=0) for n in range(count)]
    assert overlap_with_better(boxes).tolist() == expected
