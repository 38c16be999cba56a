"""Regions' masks and all that is computed on them, against the same done on whole pictures."""

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.metrics import jaccard_score

from rcnn.data.demo_shapes import scene as generated_scene
from rcnn.data.label_maps import PALETTE
from rcnn.modeling.features.masked import MaskFeatures, masked_means
from rcnn.ops import warp
from rcnn.ops.boxes import as_boxes
from rcnn.proposals import propose, propose_masks
from rcnn.proposals.masks import Masks
from rcnn.segmentation.ceilings import ceilings
from rcnn.segmentation.overlaps import MaskedImage, TrueMasks, best_ious, shares, train_overlaps
from rcnn.segmentation.pasting import Pasted, best_threshold, by_strength, by_vote, top_regions
from rcnn.segmentation.scoring import class_ious, confusion, mean_iou
from rcnn.settings import Propose, Segment
from rcnn.training.job import Job


@pytest.fixture(scope="module")
def scene():
    image, objects, numbers = generated_scene(np.random.default_rng(3), 120, 96)
    classes = np.array([0, *(1 + n % 2 for n in range(len(objects)))], np.uint8)[numbers]
    classes[40:44] = 255
    masks = propose_masks(image, Propose())
    return image, masks, masks.members()[:, masks.superpixels], TrueMasks(classes, numbers)


def strip(*spans):
    """Return regions that span one row of pixels, in which each pixel is a superpixel."""
    width = max(end for _, end in spans)
    boxes = as_boxes([[first, 0, end, 1] for first, end in spans])
    row = np.arange(width, dtype=np.int32)[None]
    return Masks(boxes, np.array([[0, *span] for span in spans], np.int32), row, row)


def test_they_are_the_proposals_and_fill_their_boxes_exactly(scene):
    image, masks, pictures, _ = scene
    np.testing.assert_array_equal(masks.boxes, propose(image, Propose()))
    assert len(masks.boxes) > 50 and len(masks.places) == 8
    for box, picture in zip(masks.boxes, pictures, strict=True):
        ys, xs = np.nonzero(picture)
        assert box.tolist() == [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]


def test_sums_over_regions_and_back(scene):
    _, masks, _, _ = scene
    members, random = masks.members().astype(float), np.random.default_rng(0)
    by_atom, by_region = (random.random((n, 3)) for n in members.shape[::-1])
    np.testing.assert_allclose(masks.sum_per_region(by_atom), members @ by_atom, rtol=1e-5)
    np.testing.assert_allclose(
        masks.sum_per_superpixel(by_region), members.T @ by_region, rtol=1e-5
    )


def test_masked_pooling_is_the_mean_of_the_enlarged_map(scene):
    _, masks, pictures, _ = scene
    feature_map = np.random.default_rng(0).random((12, 15, 4), np.float32)
    enlarged = feature_map.repeat(8, 0).repeat(8, 1)
    expected = [enlarged[picture].mean(0) for picture in pictures]
    np.testing.assert_allclose(masked_means(feature_map, masks), expected, rtol=1e-4)


def test_a_warped_mask_lies_where_the_warped_region_does(scene):
    _, masks, pictures, _ = scene
    warps = warp.plan(masks.boxes[:20], masks.superpixels.shape, 64, 8, "warp")
    for n, ours in enumerate(warp.warp_masks(masks.superpixels, masks.members(slice(20)), warps)):
        one = warp.Warps(warps.source[[n]], warps.target[[n]], 64)
        smooth = warp.warp_with_opencv(np.dstack([pictures[n].astype(np.float32)] * 3), one)[0]
        assert ours.any() and np.all(abs(ours - smooth) < 0.8)


def test_targets(scene):
    _, masks, pictures, truth = scene
    counted = truth.classes != 255
    for picture, share, ious in zip(
        pictures & counted, shares(masks, truth, 3), best_ious(masks, truth, 3), strict=True
    ):
        expected = np.zeros(3)
        for number in range(1, truth.objects.max() + 1):
            own = (truth.objects == number) & counted
            label = truth.classes[own][0]
            expected[label] = max(expected[label], (own & picture).sum() / (own | picture).sum())
        np.testing.assert_allclose(ious, expected, atol=1e-6)
        np.testing.assert_allclose(
            share, [(truth.classes[picture] == k).mean() for k in range(3)], atol=1e-6
        )


def test_scores_agree_with_scikit_learn(scene):
    _, masks, _, truth = scene
    labels = np.random.default_rng(0).integers(3, size=len(masks.sizes))
    matrix, counted = confusion(labels, truth.pixels(masks, 4)), truth.classes != 255
    expected = jaccard_score(
        truth.classes[counted], labels[masks.superpixels][counted], average=None
    )
    np.testing.assert_allclose(class_ious(matrix), [*expected, np.nan])
    assert mean_iou(matrix) == pytest.approx(expected.mean())


def test_voting_weighs_regions_by_their_smallness():
    pasted = by_vote(strip((0, 4), (0, 1), (5, 6)), np.array([[0.2, 0.4], [0.9, 0.1], [0.3, 0.0]]))
    # The first superpixel has (0.2 / 4 + 0.9) / (1 / 4 + 1), and the fifth is in no region.
    np.testing.assert_allclose(pasted.strengths, [0.76, 0.4, 0.4, 0.4, 0, 0.3], atol=1e-6)
    assert pasted.labels(0.35).tolist() == [1, 2, 2, 2, 0, 0]


def test_the_top_three_are_painted_in_order_and_need_more_in_turn():
    overlaps = np.array([[0, 0.5], [0.6, 0], [0.45, 0], [0, 0.44]])
    pasted = top_regions(strip((1, 3), (0, 2), (3, 4), (4, 5)), overlaps)
    assert pasted.labels(0.40).tolist() == [1, 1, 2, 1, 0]
    assert pasted.labels(0.42).tolist() == [1, 1, 2, 0, 0]


def test_the_threshold_is_the_best_of_all_tried():
    random = np.random.default_rng(0)
    truths = random.integers(3, size=400)
    pasted = Pasted(truths.clip(1), random.normal(0.3 + 0.3 * (truths > 0), 0.2))
    pixels = np.eye(3, dtype=int)[truths] * random.integers(1, 9, (400, 1))
    threshold, score = best_threshold(by_strength(pasted, pixels))
    scores = {t / 100: mean_iou(confusion(pasted.labels(t / 100), pixels)) for t in range(1, 100)}
    assert score == pytest.approx(max(scores.values())) == scores[threshold]


def test_ceilings():
    classes = np.array([[1, 1, 1, 0, 0, 0]], np.uint8)
    found = ceilings(strip((0, 4), (3, 6)), TrueMasks(classes, classes), 2)
    assert mean_iou(found["a region for each object"]) == pytest.approx((2 / 3 + 3 / 4) / 2)
    assert mean_iou(found["any regions"]) == 1  # The second region cuts the extra pixel off.


@pytest.mark.parametrize(
    "features, columns", [("full", [0, 1, 2]), ("fg", [3, 4]), ("full+fg", range(5))]
)
def test_the_regressors_are_scikit_learns(features, columns):
    random, masks = np.random.default_rng(0), strip(*((n, n + 1) for n in range(30)))
    rows = random.random((6, 30, 5), np.float32)
    labels = random.integers(3, size=(6, 1, 30), dtype="u1")
    images = [
        lambda x=x, y=y: MaskedImage(masks, MaskFeatures(x[:, :3], x[:, 3:]), TrueMasks(y, y))
        for x, y in zip(rows, labels, strict=True)
    ]
    weights = np.array([1.0, 2, 5])
    trained = train_overlaps(images, weights, Segment(ridge=0.1), Job(2))[features]
    for ours, seen in ((trained.of_all, [0, 1, 2, 3, 4, 5]), (trained.held_out[1], [0, 2, 3, 4])):
        x, y = rows[seen].reshape(-1, 5), labels[seen].ravel()
        length = np.sqrt(np.average((x[:, columns] ** 2).sum(1), weights=weights[y]))
        scaled = np.column_stack([x[:, columns] / length, np.ones(len(x))])
        theirs = Ridge(0.1, fit_intercept=False).fit(scaled, np.eye(3)[y, 1:], weights[y] / 30)
        np.testing.assert_allclose(x @ ours.weights + ours.bias, theirs.predict(scaled), atol=1e-3)


def test_the_palette_is_vocs():
    expected = [[0, 0, 0], [128, 0, 0], [64, 0, 0], [192, 128, 128], [0, 64, 128], [224, 224, 192]]
    assert PALETTE[[0, 1, 8, 15, 20, 255]].tolist() == expected
