"""The geometry of the two-stream network, against slow and obvious versions."""

import numpy as np
import pytest
import torch
from torch.nn import functional
from torchvision import ops

from rcnn.data.facts import Facts, choose_detail
from rcnn.modeling.two_stream.gate import Gate
from rcnn.modeling.two_stream.maps import CELL, STRIDES, Quantised, TwoStreamMaps, View
from rcnn.modeling.two_stream.rpn import CentreRPN
from rcnn.modeling.two_stream.sizes import fine_sizes, semantic_size
from rcnn.modeling.two_stream.windows import CORE_AND_MARGIN, Window, answers_for
from rcnn.ops.boxes import as_boxes, centres, from_centres, generalised_iou, sides
from rcnn.ops.level_pooling import Levels, grid_spots, halvings
from rcnn.ops.tiles import Tile, over_tiles, slices
from rcnn.settings.recipes import read_recipe, resolve
from rcnn.settings.sections import Fine
from rcnn.training.muon import orthogonalised
from rcnn.training.two_stream.targets import positive_cells
from tests.helpers import random_boxes


def random_map(height, width, channels=3):
    values = np.random.default_rng(height).integers(-127, 128, (height, width, channels), np.int8)
    return Quantised(torch.from_numpy(values), torch.linspace(0.01, 0.02, channels))


def tiles(grid_hw, *side_and_margin):
    (rows,) = over_tiles(lambda tile: (torch.tensor([tile]),), grid_hw, side_and_margin)
    return [Tile(*map(tuple, row)) for row in rows.tolist()]


def view_of(input_hw, scale=0, is_mirrored=False):
    maps = [random_map(input_hw[0] // stride, input_hw[1] // stride, 1) for stride in STRIDES]
    return View(maps, scale, is_mirrored)


@pytest.mark.parametrize("grid_hw", [(5, 20), (10, 11), (4, 300), (37, 53)])
def test_the_cores_of_tiles_cover_every_cell_once(grid_hw):
    covered = np.zeros(grid_hw, int)
    for tile in tiles(grid_hw, 10, 2):
        covered[slices(tile.core)] += 1
        assert covered[slices(tile.core)].size <= 100
        assert tile.whole == tuple(np.add(tile.core, [-2, -2, 2, 2]).clip(0, grid_hw[::-1] * 2))
    assert (covered == 1).all()


@pytest.mark.parametrize("level", range(3))
def test_pooling_is_roi_align_on_the_level_that_suits_the_box(level):
    torch.manual_seed(0)
    levels, stride = halvings(torch.randn(2, 45, 37, 5), 3), 8 * 2**level
    boxes = from_centres(100 + 90 * torch.rand(2, 7, 2), stride * (3.5 + torch.rand(2, 7, 2)))
    pooled = Levels(levels, 8).pool(boxes, grid_spots(4, 0)).flatten(0, 1).permute(0, 3, 1, 2)
    planes = levels[level].permute(0, 3, 1, 2)
    expected = ops.roi_align(planes, [*boxes], 4, 1 / stride, sampling_ratio=1, aligned=True)
    torch.testing.assert_close(pooled, expected, atol=1e-4, rtol=0)
    means = Levels(levels, 8).mean(boxes, grid_spots(4, 0)).flatten(0, 1)
    torch.testing.assert_close(means, expected.mean((2, 3)), atol=1e-4, rtol=0)


def test_giou_is_torchvisions():
    a, b = (torch.from_numpy(random_boxes(np.random.default_rng(n), 40)) for n in (0, 1))
    torch.testing.assert_close(generalised_iou(a[:, None], b[None]), ops.generalized_box_iou(a, b))


@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize("semantic_hw", [(7, 9), (12, 16), (31, 50)])
def test_a_window_is_a_crop_of_the_resized_semantic_map(semantic_hw, is_mirrored):
    view = view_of((12 * CELL, 16 * CELL), 0, is_mirrored)
    maps = TwoStreamMaps((300, 400), random_map(*semantic_hw), [view])
    planes = maps.semantic.floats().permute(2, 0, 1)[None]
    whole = functional.interpolate(planes, (12, 16), mode="bilinear", antialias=True)[0]
    whole = whole.permute(1, 2, 0).numpy()[:, :: -1 if is_mirrored else 1]
    for cells in ((0, 0, 16, 12), (3, 2, 8, 12), (15, 0, 16, 1)):
        window = Window(maps, view, Tile(cells, cells))
        np.testing.assert_allclose(window.semantic(), whole[slices(cells)], atol=1e-4)
        assert (window.fine()[0] == view.maps[0].floats()[slices(cells, 4)]).all()


@pytest.mark.parametrize(
    "image_hw, pixels, fine, semantic",
    [
        ((375, 500), 183_000, [(368, 496)], (322, 434)),
        ((3000, 4000), 183_000, [(368, 496)], (322, 434)),
        ((200, 200), 183_000, [(288, 288)], (252, 252)),
        ((1080, 1920), 10**8, [(1088, 1920), (272, 480)], (378, 672)),
    ],
)
def test_the_sizes_that_the_backbones_see(image_hw, pixels, fine, semantic):
    for library in (np, torch):
        sizes = fine_sizes(library.asarray(image_hw), Fine(pixels=pixels))
        assert [*map(tuple, sizes.tolist())] == fine
        assert tuple(semantic_size(sizes[0], 140_000, 14).tolist()) == semantic


def test_every_object_of_a_large_image_lies_whole_in_a_window_that_answers_for_it():
    image_hw, random = (5000, 7000), np.random.default_rng(0)
    views = [
        view_of(hw, scale)
        for scale, hw in enumerate(fine_sizes(np.array(image_hw), Fine(pixels=10**8)))
    ]
    maps, lengths = TwoStreamMaps(image_hw, None, views), np.geomspace(8, 4900, 2000)[:, None]
    corners = random.random((2000, 2)) * (image_hw[::-1] - lengths)
    boxes, finders = as_boxes(np.hstack([corners, corners + lengths])), np.zeros(2000, int)
    for place in (Window(maps, v, t) for v in views for t in tiles(v.grid_hw, *CORE_AND_MARGIN)):
        own = answers_for(placed := place.from_photo(boxes), place.duty(boxes))
        size = sides(as_boxes(place.tile.whole)) * CELL
        assert (placed[own, :2] >= 0).all() and (placed[own, 2:] <= size + 0.01).all()
        np.testing.assert_allclose(place.to_photo(placed[own]), boxes[own], atol=0.01)
        finders += own
    assert finders.min() == 1 and (finders == 1).mean() > 0.85


def test_an_objects_best_cell_is_at_its_centre_on_the_level_of_its_size():
    boxes = as_boxes([[20, 28, 52, 60], [80, 48, 208, 176], [0, 0, 2, 2]])
    cells, owners, weights = positive_cells(boxes, np.array([208, 240]))
    squares = CentreRPN(1, 1)(halvings(torch.zeros(1, 26, 30, 1), 4)).squares.numpy()
    best = [cells[(owners == number) & (weights == 1)].item() for number in range(3)]
    assert squares[best[:2]].tolist() == boxes[:2].tolist()
    assert centres(squares[best[2]]).tolist() == [4, 4] and len({*cells}) == len(cells)


def test_the_gate_passes_what_is_like_the_training_objects():
    angles, gate = torch.tensor([0.0, 0.0, 0.6, 0.6]), Gate(1, 2)
    gate.fit(3 * torch.stack([angles.cos(), angles.sin()], 1), torch.tensor([0, 0, 1, 1]))
    assert gate.cut.item() == pytest.approx(0.8 * np.cos(0.6))  # An image's own do not count.
    factors = gate(torch.tensor([[1.0, 0.3], [0.0, -1.0]])).exp()
    assert factors.tolist() == pytest.approx([1, 0], abs=1e-3)
    gate.fit(torch.eye(2), torch.tensor([0, 0]))
    assert gate(torch.tensor([[-1.0, -1.0]])).exp() > 0.99


@pytest.mark.parametrize("shape", [(30, 200), (200, 30)])
def test_muon_keeps_the_singular_vectors_and_levels_their_values(shape):
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    found = left.T @ orthogonalised(left * torch.logspace(0, 2, 30) @ right) @ right.T
    assert found.diag().min() > 0.6 and found.diag().max() < 1.25
    torch.testing.assert_close(found, found.diag().diag(), atol=0.01, rtol=0)


@pytest.mark.parametrize(
    "pixels, size, detail",
    [(500**2, 100, 1), (1000**2, 50, 2), (640**2, 12, 16), (4000**2, 80, 16), (2000**2, 20, 1024)],
)
def test_the_fine_detail_follows_the_smallest_class(pixels, size, detail):
    facts = Facts(pixels, {}, "", ["small", "large"], [size, 400], [False, False])
    assert choose_detail([facts] * 5, 183_000)[:2] == (detail, "small")


@pytest.mark.parametrize(
    "chosen, detail, semantic, fine", [("auto", 1, 1, 1), ("auto", 16, 2, 16), (4, 4, 4, 4)]
)
def test_the_detail_that_the_data_chooses_spares_the_semantic_map(chosen, detail, semantic, fine):
    settings = resolve(read_recipe("faster") | {"images.detail": chosen}).resolved(detail)
    assert (settings.maps.pixels, settings.fine.pixels) == (140_000 * semantic, 182_980 * fine)


@pytest.mark.parametrize("tweak", [{"images.detail": 4}, {"maps.pixels": 280_000}])
def test_a_higher_resolution_reaches_both_streams_of_a_small_photo(tweak):
    settings = resolve(read_recipe("faster") | tweak).resolved(tweak.get("images.detail", 1))
    fine_hw = fine_sizes(np.array([375, 500]), settings.fine)[0]
    semantic = np.prod(semantic_size(fine_hw, settings.maps.pixels, 14))
    assert semantic == pytest.approx(settings.maps.pixels, rel=0.05)
