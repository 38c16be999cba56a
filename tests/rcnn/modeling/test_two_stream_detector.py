"""The two-stream detector as one module, with random weights and small tiles."""

import pytest
import torch

from rcnn.modeling import weights
from rcnn.modeling.frozen_backbone import FrozenBackbone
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
def detector(monkeypatch):
    monkeypatch.setattr(extraction, "FINE_TILES", (7, 1))
    with seeded(0), torch.no_grad():
        backbone = FrozenBackbone(weights._build("test_resnet"), Hardware("cpu", "fp32"))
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
