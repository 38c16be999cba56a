"""The two-stream detector as one module, with random weights and small tiles."""

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch.nn import functional

from rcnn.inference.fast_rcnn import open_head
from rcnn.inference.two_stream import FineExtractor, TwoStreamExtractor
from rcnn.modeling.layers import seeded
from rcnn.modeling.postprocessing import final
from rcnn.modeling.two_stream import streams
from rcnn.modeling.two_stream.network import TwoStreamRCNN
from rcnn.modeling.whole import WholeDetector
from rcnn.ops.images import Normaliser, resize
from rcnn.ops.tensor_resizing import area_resized
from rcnn.runtime.hardware import Hardware
from rcnn.settings.recipes import read_recipe, resolve
from tests.helpers import saved, seeded_network

TWEAKS = {"features.layer": "pool4", "head.neck": 8, "head.width": 8, "propose.top": 20}
SETTINGS = resolve(read_recipe("faster") | TWEAKS | {"detect.min_probability": 0}).resolved(1)
IMAGES = torch.randint(256, (2, 70, 150, 3), generator=torch.Generator().manual_seed(0)).byte()


@pytest.fixture
def backbone(monkeypatch, tmp_path):
    monkeypatch.setattr(streams, "FINE_TILES", (7, 1))
    return saved(seeded_network("test_resnet"), tmp_path)


@pytest.fixture
def heads(backbone, tmp_path):
    semantic, fine = streams.SemanticStream(backbone, "pool4"), streams.FineStream(backbone)
    steps = (each(*each.example())[2::2] for each in (semantic, fine))
    with seeded(0):
        channels = [each.shape[1] for own in steps for each in own]
        network = TwoStreamRCNN(channels, 2, 8, SETTINGS, has_rpn=True)
    tensors = {name: each.contiguous() for name, each in network.state_dict().items()}
    save_file(tensors, tmp_path / "heads")
    return tmp_path / "heads"


def test_the_whole_gives_what_its_parts_do_in_turn_at_two_scales(backbone, heads):
    image, hardware = IMAGES[0].repeat(1, 5, 1), Hardware("cpu", workers=1)
    fine = FineExtractor(backbone, SETTINGS.fine, hardware)
    extractor = TwoStreamExtractor(backbone, fine, SETTINGS, hardware)
    maps, head = extractor(image.numpy()), open_head(heads, SETTINGS, hardware)
    expected = final(head.score(maps), SETTINGS, None)
    parts = [each.build() for each in (*extractor.blueprints, head.blueprint("detect"))]
    found = WholeDetector(parts, SETTINGS, None)(image)
    assert len(maps.views) == 2 and len(expected[0]) > 10
    np.testing.assert_allclose(found[1], expected[1], rtol=0.02)


@pytest.mark.parametrize("new_hw", [(35, 75), (23, 64), (70, 150), (96, 224)])
def test_tensors_are_resized_as_opencv_does(new_hw):
    ours = area_resized(IMAGES[0], torch.tensor(new_hw))
    np.testing.assert_allclose(ours, resize(IMAGES[0].numpy(), new_hw), atol=1)


def test_tiles_join_into_the_map_of_the_whole_image(backbone):
    stream = streams.Stream(backbone)
    stream.strides, stream.side_and_margin = [5, 10], (3, 1)
    stream.maps = lambda inputs: [functional.avg_pool2d(inputs, 3 * n, n, n) for n in (5, 10)]
    normalise = Normaliser(stream.facts["mean"], stream.facts["std"])
    _, *finer, _, _ = stream(IMAGES, torch.tensor([70, 150]))
    for image, values, steps in zip(IMAGES, *finer, strict=True):
        planes = torch.from_numpy(normalise(image.numpy())).permute(2, 0, 1)
        expected = stream.maps(planes)[0].permute(1, 2, 0)
        assert ((values * steps - expected).abs() < 0.6 * steps).all()


def test_the_normalisation_is_rounded_once():
    levels = np.arange(256, dtype=np.uint8).repeat(3).reshape(256, 1, 3)
    mean, std = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
    assert (Normaliser(mean, std)(levels) == np.float32((levels / 255 - mean) / std)).all()
