"""Differentiable region pooling, and the SVD of the layers after it."""

import numpy as np
import pytest
import torch
import torchvision
from safetensors.torch import save_file

from rcnn.inference.fast_rcnn import open_head
from rcnn.modeling.backbones import adapt
from rcnn.modeling.build_fast_rcnn import for_backbone, from_tensors
from rcnn.modeling.fast_rcnn import FastRCNN
from rcnn.modeling.features.pooled import ImageMaps
from rcnn.modeling.svd import truncated
from rcnn.ops.boxes import as_boxes
from rcnn.ops.pyramid_pooling import bin_edges
from rcnn.ops.roi_pooling import roi_align, roi_max
from rcnn.runtime.hardware import Hardware
from rcnn.settings.recipes import read_recipe, resolve
from tests.helpers import random_boxes


def settings(recipe="fast", **values):
    values = {key.replace("__", "."): value for key, value in values.items()}
    return resolve(read_recipe(recipe) | values).resolved(1)


@pytest.mark.parametrize("grid, context", [(1, 0), (7, 0), (2, 0.5)])
def test_align_and_its_gradient_are_torchvisions(grid, context):
    torch.manual_seed(0)
    feature_map = torch.randn(9, 12, 3, requires_grad=True)
    boxes = random_boxes(np.random.default_rng(0), 40) / 7.3 - 1.3  # some reach outside
    ours = roi_align(feature_map, torch.tensor(boxes), bin_edges(grid, context))
    # A ring as wide as a bin is a larger box with two more bins.
    grown = boxes + context * np.tile(boxes[:, 2:] - boxes[:, :2], 2) * np.float32([-1, -1, 1, 1])
    planes, bins = feature_map.permute(2, 0, 1)[None], grid + 2 * bool(context)
    theirs = torchvision.ops.roi_align(planes, [torch.tensor(grown)], bins, 1, 2, aligned=True)
    theirs = theirs.permute(0, 2, 3, 1).flatten(1)
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)
    pull = torch.randn_like(ours)
    gradients = [torch.autograd.grad(pooled, feature_map, pull) for pooled in (ours, theirs)]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=0)


def test_max_pooling_rounds_the_first_and_last_pixels():
    columns = torch.arange(6.0).repeat(6, 1)[..., None]
    both_ends = torch.cat([columns, -columns], 2)
    boxes = as_boxes([[23, 0, 56, 16], [24, 0, 57, 16]])  # last pixels 55 and 56: 3.4 and 3.5 cells
    assert roi_max(both_ends, torch.tensor(boxes / 16), 1, (1 / 16, 1 / 16)).tolist() == [
        [3, -1],
        [4, -2],
    ]


@pytest.mark.parametrize("method", ["max", "align"])
def test_pretrained_layers_read_the_bins_in_their_own_order(method):
    backbone = adapt(torchvision.models.alexnet()).eval()
    chosen = settings("paper-fast", pooling__method=method, pooling__grids=6)
    head = for_backbone(backbone, 2, chosen).head
    pooled = torch.rand(256, 6, 6)
    fine = pooled.repeat_interleave(4, 1).repeat_interleave(4, 2).permute(1, 2, 0)
    box = [0, 0, 24, 24]
    logits, _ = head(fine, torch.tensor(as_boxes(box)), (24, 24))
    expected = head.scores(backbone.fully_connected(pooled.flatten()[None])[1])
    torch.testing.assert_close(logits, expected)


def test_svd_is_the_best_approximation_and_runs_as_two_layers():
    chosen = settings()
    whole = FastRCNN(8, 3, 32, chosen)
    tensors = truncated({k: v.numpy() for k, v in whole.state_dict().items()}, (5, 32))
    assert "head.hidden.1.weight" in tensors  # a full rank
    left, values, right = torch.linalg.svd(whole.head.hidden[0].weight.data, full_matrices=False)
    whole.head.hidden[0].weight.data = left[:, :5] * values[:5] @ right[:5]
    inputs = torch.randn(6, 6, whole.neck.channels), torch.tensor([[3.0, 5, 40, 50]]), (60, 60)
    torch.testing.assert_close(from_tensors(tensors, chosen).head(*inputs), whole.head(*inputs))


def test_each_region_is_scored_at_its_own_scale_and_its_targets_are_restored(tmp_path):
    chosen = settings(detect__rescore=False, detect__min_probability=0, head__shared_boxes=False)
    network = FastRCNN(8, 1, 16, chosen)
    for parameter in network.head.deltas.parameters():
        parameter.data.zero_()
    network.head.deltas.bias.data[0] = 1
    network.head.normalise_by(np.float32([[0.25, 0, 0, 0]]), np.float32([[0.5, 1, 1, 1]]))
    save_file({k: v.contiguous() for k, v in network.state_dict().items()}, tmp_path / "head")
    layers = open_head(tmp_path / "head", chosen, Hardware("cpu", "fp32", 1))
    coarse, fine = (
        np.random.default_rng(n).normal(size=(n, n, 8)).astype(np.float16) for n in (8, 32)
    )

    def scored(boxes, *scales):
        maps = ImageMaps((400, 400), [(len(m) * 28,) * 2 for m in scales], {"pool5": list(scales)})
        return layers.score(maps, as_boxes(boxes))

    small, large = [0, 0, 100, 100], [0, 0, 390, 390]
    apart = scored(small, fine), scored(large, coarse)
    together = scored([small, large], coarse, fine)
    assert sorted(together.scores) == pytest.approx(sorted(each.scores[0] for each in apart))
    assert scored(small, coarse).scores != apart[0].scores
    assert apart[0].boxes.tolist() == [[75, 0, 175, 100]]
