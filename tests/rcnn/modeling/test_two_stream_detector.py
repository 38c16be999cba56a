"""The two-stream detector as one module, with random weights and small tiles."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from rcnn.inference.two_stream import TwoStreamExtractor, mirrored_views
from rcnn.modeling import weights
from rcnn.modeling.frozen_backbone import FrozenBackbone, Normaliser
from rcnn.modeling.layers import seeded
from rcnn.modeling.two_stream import extraction
from rcnn.modeling.two_stream.detector import TwoStreamDetector
from rcnn.modeling.two_stream.network import TwoStreamRCNN
from rcnn.runtime.hardware import Hardware
from rcnn.settings.recipes import read_recipe, resolve

TWEAKS = {"features.layer": "pool4", "head.neck": 8, "head.width": 8, "propose.top": 20}
SETTINGS = resolve(read_recipe("faster") | TWEAKS | {"detect.min_probability": 0}).resolved(1)
IMAGES = torch.randint(256, (2, 70, 150, 3), generator=torch.Generator().manual_seed(0)).byte()


@pytest.fixture
def backbone(monkeypatch):
    monkeypatch.setattr(extraction, "FINE_TILES", (7, 1))
    with seeded(0):
        return FrozenBackbone(weights._build("test_resnet"), Hardware("cpu", "fp32", workers=2))


@pytest.fixture
def detector(backbone):
    with seeded(0), torch.no_grad():
        streams = extraction.TwoStreams(backbone, backbone, SETTINGS)
        (maps,) = streams(IMAGES[:1])
        channels = [len(each.steps) for each in (maps.semantic, *maps.views[0].maps)]
        network = TwoStreamRCNN(channels, 2, 8, SETTINGS, has_rpn=True)
        yield TwoStreamDetector(streams, network).eval().requires_grad_(False)


def test_an_image_gives_the_same_in_a_batch_as_alone(detector):
    given = [torch.tensor([[10.0, 5, 60, 50], [70, 20, 140, 65]])[n:] for n in (0, 1)]
    together = detector(IMAGES, given)
    assert [len(columns[0]) for columns in together] == [4, 2]
    for number, columns in enumerate(together):
        (alone,) = detector(IMAGES[number, None], given[number : number + 1])
        torch.testing.assert_close(columns, alone, atol=1e-2, rtol=0)


def test_it_traces_into_one_graph_that_serves_another_image(detector):
    graph = torch.export.export(detector, (IMAGES[:1],)).module()
    (expected,) = detector(IMAGES[1:])
    assert len(expected[0]) > 2
    torch.testing.assert_close(graph(IMAGES[1:])[0], expected)


def test_tiles_join_into_the_map_of_the_whole_image(backbone):
    stream = extraction.Stream(backbone, [5, 10], (3, 1))
    stream.maps = lambda inputs: [functional.avg_pool2d(inputs, 3 * n, n, n) for n in (5, 10)]
    for image, (joined, _) in zip(IMAGES, stream(IMAGES, map), strict=True):
        planes = torch.from_numpy(backbone.normalise(image.numpy())).permute(2, 0, 1)
        expected = stream.maps(planes)[0].permute(1, 2, 0)
        assert ((joined.floats() - expected).abs() < 0.6 * joined.steps).all()


def test_a_large_image_gives_the_same_maps_on_all_the_threads(backbone, monkeypatch):
    def stored():
        maps = TwoStreamExtractor(backbone, backbone, SETTINGS)(IMAGES[0].numpy())
        views = *maps.views, *mirrored_views(backbone, SETTINGS.fine)(IMAGES[0].numpy())
        return [maps.semantic.values, *(each.values for view in views for each in view.maps)]

    expected = stored()
    monkeypatch.setattr("rcnn.inference.two_stream.LARGE", 100)
    monkeypatch.setattr(backbone, "infer", None)
    torch.testing.assert_close(stored(), expected, atol=0, rtol=0)


def test_the_normalisation_keeps_the_rounding_of_stored_models():
    levels = np.arange(256, dtype=np.uint8).repeat(3).reshape(256, 1, 3)
    pretrained = weights._build("resnet18")
    expected = np.float32((levels / 255 - pretrained.mean) / pretrained.std)
    assert (Normaliser(pretrained)(levels) == expected).all()
