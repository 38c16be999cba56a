import numpy as np
import pytest
import torch

from rcnn.ops.boxes import as_boxes
from rcnn.ops.warp import plan, warp_with_opencv, warp_with_torch
from tests.helpers import random_boxes

MODES = ["warp", "square", "square-no-context"]


def test_padding_is_measured_in_output_pixels():
    # 195 pixels fill 227 - 2 × 16 one for one, so exactly 16 more are read on each side.
    warps = plan(as_boxes([100, 100, 295, 490]), (600, 600), 227, 16, "warp")
    assert warps.source.tolist() == [[84, 68, 311, 522]]
    assert warps.target.tolist() == [[0, 0, 227, 227]]


def test_what_lies_outside_the_image_is_the_mean():
    image = np.ones((50, 50, 3), np.float32)
    crop = warp_with_opencv(image, plan(as_boxes([0, 10, 12, 50]), image.shape, 32, 4, "warp"))
    expected = np.zeros((32, 32, 3))
    expected[:28, 4:] = 1
    np.testing.assert_allclose(crop[0], expected, atol=1e-6)


def test_the_two_squares():
    box = as_boxes([40, 44, 64, 56])
    square, blanked = (plan(box, (100, 100), 32, 4, mode) for mode in MODES[1:])
    assert (square.source.tolist(), square.target.tolist()) == (
        [[36, 34, 68, 66]],
        [[0, 0, 32, 32]],
    )
    assert (blanked.source.tolist(), blanked.target.tolist()) == (box.tolist(), [[4, 10, 28, 22]])


def test_shrinking_is_bilinear_without_antialiasing():
    image = np.zeros((48, 48, 3), np.float32)
    image[:, 1::3] = 1  # a third of the columns, but the ones that every sample falls on
    crop = warp_with_opencv(image, plan(as_boxes([0, 0, 48, 48]), image.shape, 16, 0, "warp"))
    np.testing.assert_allclose(crop, 1, atol=1e-5)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("mode", MODES)
def test_torch_makes_the_same_crops_as_opencv(mode, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU")
    random = np.random.default_rng(0)
    image = random.normal(size=(70, 90, 3)).astype(np.float32)
    awkward = [[0, 0, 90, 70], [89.7, 69.7, 90, 70], [0, 30, 90, 30.2], [0, 0, 1, 1]]
    boxes = np.vstack([random_boxes(random, 60, 70), as_boxes(awkward)])
    warps = plan(boxes, image.shape, 24, 3, mode)
    crops = warp_with_torch(torch.from_numpy(image).to(device), warps).cpu()
    np.testing.assert_allclose(crops, warp_with_opencv(image, warps), atol=2e-4)
    assert crops.flatten(1).any(1).all()
