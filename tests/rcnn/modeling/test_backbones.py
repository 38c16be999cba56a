"""Backbones against their own libraries' forward passes, and the ways to get their weights."""

import copy
import threading
import time

import numpy as np
import pytest
import timm
import torch
import torchvision
from safetensors.torch import save_file
from torch import nn

from rcnn import RcnnError
from rcnn.modeling import weights
from rcnn.modeling.backbones import Backbone, Layers
from rcnn.modeling.features.warped import WarpExtractor
from rcnn.modeling.frozen_backbone import FrozenBackbone, fold_batch_norm
from rcnn.ops.adaptive_pooling import adaptive_average
from rcnn.ops.boxes import as_boxes
from rcnn.runtime.hardware import Hardware
from rcnn.runtime.parallel import thread_map
from rcnn.settings import Features
from tests.helpers import assert_near, random_boxes, saved, seeded_network
from tests.pretend_device import NAME, pretend_device

FP32 = Hardware("cpu", "fp32", 2)


@pytest.fixture
def tiny(tmp_path):
    return saved(seeded_network("test_resnet"), tmp_path)


@pytest.fixture
def network(tiny):
    return WarpExtractor(tiny, Features(size=64), ["fc7"], Hardware("cpu", "fp32", 1)).network


def frozen_layers(pretrained, images, folder):
    network = FrozenBackbone(saved(pretrained, folder), images.shape[2])
    network.prepare_for_torch(torch.float32)
    assert not any(isinstance(m, nn.BatchNorm2d) for m in network.modules())
    return network.backbone(images)


def inputs_of(model, images, *names):
    seen, model = [], copy.deepcopy(model)
    for name in names:
        model.get_submodule(name).register_forward_pre_hook(lambda _, x: seen.append(x[0].clone()))
    with torch.no_grad():
        model(images)
    return seen


@pytest.mark.parametrize(
    "name, size, readers",
    [
        ("alexnet", 227, ["features.12", "avgpool", "classifier.4", "classifier.6"]),
        ("vgg11", 224, ["features.20", "pre_logits", "pre_logits.fc2", "head.fc"]),
        ("resnet18", 96, ["layer4", "global_pool", "fc", "fc"]),
        ("torchvision:resnet18", 96, ["layer4", "avgpool", "fc", "fc"]),
        ("mobilenetv3_large_100", 128, ["blocks.5", "global_pool", "conv_head", "classifier"]),
        ("mobilenet_v3_small", 128, ["features.9", "avgpool", "classifier", "classifier.3"]),
    ],
)
def test_each_layer_is_what_the_next_module_reads(name, size, readers, tmp_path):
    pretrained, images = seeded_network(name), torch.randn(2, 3, size, size)
    expected = inputs_of(pretrained.model, images, *readers)
    for actual, wanted in zip(frozen_layers(pretrained, images, tmp_path), expected, strict=True):
        assert_near(actual, wanted)


def test_a_vit_gives_its_patch_tokens_and_its_embedding_at_any_size(tmp_path):
    pretrained, images = seeded_network("vit_small_patch14_dinov2"), torch.randn(2, 3, 64, 64)
    layers = frozen_layers(pretrained, images, tmp_path)
    with torch.no_grad():
        tokens = pretrained.model.forward_features(images)
    assert layers.pool4.shape == layers.pool5.shape == (2, 384, 5, 5)
    assert_near(layers.pool5.flatten(2).transpose(1, 2), tokens[:, 1:])
    assert_near(layers.fc6, tokens[:, 1:].mean(1))
    assert_near(layers.fc7, tokens[:, 0])


def test_a_batch_norm_that_comes_first_is_not_folded():
    class NormFirst(Backbone):
        def __init__(self):
            super().__init__()
            self.conv, self.norm = nn.Conv2d(3, 3, 1), nn.BatchNorm2d(3)
            self.norm.running_mean.fill_(2)

        def forward(self, images):
            return Layers(*[self.conv(self.norm(images))] * 4)

    backbone = NormFirst().eval()
    assert fold_batch_norm(backbone, torch.randn(1, 3, 4, 4)) is backbone


@pytest.mark.parametrize(
    "runner", ["InTorch", pytest.param("InOnnxRuntime", marks=pytest.mark.onnx)]
)
def test_features_are_those_of_a_plain_forward_pass(runner, tmp_path):
    pretrained = seeded_network("resnet18")
    image = np.random.default_rng(0).integers(0, 256, (100, 100, 3), np.uint8)
    settings = Features(size=64, padding=8, layer="fc7", box_layer="pool5")
    crop = (image[10:74, 20:84] / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    tensor = torch.tensor(crop).float().permute(2, 0, 1)[None]
    pool5, fc7 = inputs_of(pretrained.model, tensor, "global_pool", "fc")
    describe = WarpExtractor(saved(pretrained, tmp_path), settings, settings.stored_layers, FP32)
    assert type(describe.network).__name__ == runner
    features = describe(image, as_boxes([28, 18, 76, 66]))
    assert_near(features["pool5"], pool5, 1e-3)
    assert_near(features["fc7"], fc7, 1e-3)
    assert describe(image, as_boxes([]))["pool5"].shape == (0, 512 * 2 * 2)


@pytest.mark.parametrize(
    "device, precision, share",
    [("cpu", "bf16", 0.03), ("cpu", "fp16", 0.005), ("cuda", "auto", 0.005)],
)
def test_other_hardware_gives_nearly_the_same_features(device, precision, share, tiny):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU")
    random = np.random.default_rng(0)
    image, boxes = random.integers(0, 256, (100, 100, 3), np.uint8), random_boxes(random, 5)
    exact, other = (
        WarpExtractor(tiny, Features(size=64), ["pool4", "fc7"], hardware)(image, boxes)
        for hardware in (FP32, Hardware(device, precision, 2))
    )
    for layer in exact:
        assert not np.array_equal(other[layer], exact[layer])
        assert_near(other[layer], exact[layer], share)


def test_the_accelerators_path_on_a_cpu(tiny):
    random = np.random.default_rng(0)
    image, boxes = random.integers(0, 256, (100, 100, 3), np.uint8), random_boxes(random, 70)
    extract = WarpExtractor(tiny, Features(size=64), ["pool4", "fc7"], FP32)
    expected = extract(image, boxes)
    extract.network.on_cpu = False
    assert_near(extract(image, boxes)["fc7"], expected["fc7"], 1e-3)


@pytest.mark.parametrize("sides, grid", [((10, 10), 5), ((7, 10), 5), ((3, 8), 6), ((5, 5), 2)])
def test_adaptive_pooling_on_mps_is_torchs_at_any_size(sides, grid):
    maps = torch.randn(2, 3, *sides, generator=torch.Generator().manual_seed(0))
    with pretend_device():
        pooled = adaptive_average(maps.to(NAME), grid).cpu()
    torch.testing.assert_close(pooled, nn.functional.adaptive_avg_pool2d(maps, grid))


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError(),
        RuntimeError("MPS backend out of memory (MPS allocated: 9.01 GiB, other allocations: ..."),
        RuntimeError("Invalid buffer size: 12.25 GiB"),
    ],
)
def test_running_out_of_memory_shrinks_the_batch(error, network, tiny, monkeypatch):
    done = []

    def work(batch, room):
        if batch.stop - batch.start > room:
            raise error
        done.extend(range(50)[batch])

    network.in_batches(lambda batch: work(batch, 5), 50, 32)
    assert done == list(range(50))
    with pytest.raises(RcnnError, match="out of memory"):
        network.in_batches(lambda batch: work(batch, 0), 50, 32)
    monkeypatch.setattr(FrozenBackbone, "to", lambda *_: work(slice(0, 1), 0))
    with pytest.raises(RcnnError, match="too little free memory"):
        WarpExtractor(tiny, Features(size=64), ["fc7"], FP32)


def test_no_other_error_is_taken_for_a_lack_of_memory(network):
    tried = []

    def work(batch):
        tried.append(batch)
        raise RuntimeError("shapes differ")

    with pytest.raises(RuntimeError, match="shapes differ"):
        network.in_batches(work, 32, 32)
    assert tried == [slice(0, 32)]


def test_a_failure_abandons_the_images_in_flight(network):
    batches = []
    started = threading.Event()

    def batch(number):
        started.set()
        batches.append(time.sleep(0.01))

    def image(fails):
        if fails and started.wait():
            raise KeyboardInterrupt
        network.map(batch, range(2000))

    with pytest.raises(KeyboardInterrupt):
        list(thread_map(image, [True, False], 2))
    assert len(batches) < 2000


def test_a_weights_file_is_recognised_and_survives_saving(tmp_path):
    model = torchvision.models.resnet18(num_classes=7)
    torch.save(model.state_dict(), tmp_path / "mine.pth")
    (tmp_path / "kept.safetensors").write_bytes(
        weights.to_bytes(weights.from_file(tmp_path / "mine.pth"))
    )
    loaded = weights.from_file(tmp_path / "kept.safetensors")
    assert loaded.architecture == "resnet18"
    assert torch.equal(loaded.model.layer4[1].conv2.weight, model.layer4[1].conv2.weight)


def test_incomplete_weights_are_refused_rather_than_left_random(tmp_path):
    state = timm.create_model("resnet18").state_dict()
    del state["layer1.0.conv1.weight"]
    save_file(state, tmp_path / "holed.safetensors")
    with pytest.raises(RcnnError, match="do not fit resnet18"):
        weights.from_file(tmp_path / "holed.safetensors", "resnet18")


def test_loading_weights_runs_no_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    torch.save({"weight": Trap()}, tmp_path / "trap.pth")
    with pytest.raises(RcnnError, match="plain state dict"):
        weights.from_file(tmp_path / "trap.pth")
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize("name", ["alexnet", "resnet18.tv_in1k"])
def test_a_failed_download_names_the_remedy(monkeypatch, name):
    def offline(*args, **kwargs):
        raise OSError("no route")

    monkeypatch.setattr("torchvision.models._api.load_state_dict_from_url", offline)
    monkeypatch.setattr("timm.models._builder.load_state_dict_from_hf", offline)
    with pytest.raises(RcnnError, match=r"(?s)no route.*features\.backbone=FILE"):
        weights.download(name)


@pytest.mark.parametrize("name, hint", [("resnett18", "resnet18"), ("vgg16.tv", "vgg16.tv_in1k")])
def test_a_misspelt_name_gets_a_suggestion(name, hint):
    with pytest.raises(RcnnError, match=hint):
        weights.download(name)
