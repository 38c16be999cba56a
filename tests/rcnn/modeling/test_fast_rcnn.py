"""Faster R-CNN as an ordinary module."""

import pytest
import torch

from rcnn.modeling.fast_rcnn import FastRCNN, Pyramid
from rcnn.settings.recipes import read_recipe, resolve
from tests.pretend_device import NAME, pretend_device


@pytest.mark.parametrize("rescore", [False, True])
def test_the_forward_pass_stays_on_its_device(rescore):
    """The pretend device refuses arrays, and takes torchvision's NMS where the CPU takes ours."""
    torch.manual_seed(0)
    settings = resolve(
        read_recipe("faster") | {"fine.backbone": "", "propose.top": 20, "detect.rescore": rescore}
    )
    network = FastRCNN(8, 3, 16, settings, has_rpn=True).eval().requires_grad_(False)
    for layer in (network.rpn.outputs, network.head.scores, network.head.deltas):
        layer.weight *= 30

    def forward(feature_map):
        return network(Pyramid([[feature_map]], [(84, 112)], (168, 224)))

    expected = forward(feature_map := torch.randn(6, 8, 8))
    with pretend_device():
        network.to(NAME)
        found = forward(feature_map.to(NAME))
        assert all(column.is_mps for column in found)
        found = [column.cpu() for column in found]
    assert len(expected[0]) > 10
    torch.testing.assert_close(found, list(expected))
