"""Tracing a network, storing its graph and running it, on networks that are quick to trace."""

import os
import platform
import subprocess
import sys

import numpy as np
import onnx.parser
import pytest
import torch
from safetensors.torch import load_file, save_file

from rcnn.modeling.features.maps import MapExtractor
from rcnn.runtime import graph_store
from rcnn.runtime.blueprint import Blueprint
from rcnn.runtime.choice import start
from rcnn.runtime.frozen import Frozen
from rcnn.runtime.hardware import Hardware
from rcnn.runtime.loops import in_batches
from rcnn.runtime.tracing import apart
from rcnn.settings import Maps
from tests.helpers import assert_near, saved, seeded_network

pytestmark = pytest.mark.onnx
CPU = Hardware("cpu", workers=2)


class Nested(Frozen):
    """Centres each pair of rows and scales it, in batches of six rows."""

    title = "the test's network"

    def __init__(self, file):
        super().__init__()
        self.register_buffer("gains", load_file(file)["gains"])
        self.stored, self.facts = (self,), {"pair": 2}

    def example(self):
        return (torch.zeros(9, 2),)

    def forward(self, rows):
        return in_batches(lambda six: in_batches(self.pair, six, 2), rows, 6)

    def pair(self, rows):
        return apart(self.scaled, torch.cat([rows, rows]) - rows.mean(0))

    def scaled(self, twice):
        return (twice[: twice.shape[0] // 2] * self.gains,)


class Brittle(Nested):
    def trial(self):
        return (torch.ones(20, 2),)

    def forward(self, rows):
        return (rows * self.gains if rows.shape[0] < 10 else -rows,)


class Choosy(Nested):
    """Doubles the rows that start above 0, of which the example has none."""

    def forward(self, rows):
        return apart(self.doubled, rows[rows[:, 0] > 0], counted=0)

    def doubled(self, rows):
        return ((rows * self.gains).expand(2, rows.shape[0], 2).sum(0),)


def started(kind, gains, path):
    save_file({"gains": torch.tensor(gains)}, path)
    return start(Blueprint(f"{__name__}.{kind.__name__}", (path,), {}), CPU)


def test_one_trace_serves_any_size_and_any_weights(tmp_path, monkeypatch):
    rows = np.float32([[0, 1], [2, 5], [1, 1], [1, 3], [0, 0], [8, 0], [4, 4], [6, 2], [7, 7]])
    centred = np.float32([[-1, -2], [1, 2], [0, -1], [0, 1], [-4, 0], [4, 0], [-1, 1], [1, -1]])
    first = started(Nested, [1.0, 10.0], tmp_path / "weights")
    assert type(first).__name__ == "InOnnxRuntime" and first.facts == {"pair": 2}
    assert first(rows)[0].tolist() == [*(centred * [1, 10]).tolist(), [0, 0]]
    monkeypatch.delattr(Blueprint, "build")
    second = started(Nested, [3.0, -1.0], tmp_path / "weights")
    assert second.on_all_cores(rows[:2])[0].tolist() == [[-3, 2], [3, -2]]


def test_a_trace_does_not_keep_how_little_its_example_finds(tmp_path):
    network = started(Choosy, [1.0, 10.0], tmp_path / "weights")
    assert type(network).__name__ == "InOnnxRuntime"
    assert network(np.float32([[1, 2], [0, 5], [3, 4]]))[0].tolist() == [[2, 40], [6, 80]]


def test_a_network_that_traces_wrongly_runs_in_torch(tmp_path, caplog, monkeypatch):
    started(Brittle, [1.0, 1.0], tmp_path / "weights")
    assert "other results at another size" in caplog.text
    monkeypatch.delattr("rcnn.runtime.templates.template")
    network = started(Brittle, [2.0, 2.0], tmp_path / "weights")
    assert (network(np.ones((12, 2), np.float32))[0] == -1).all()


def test_the_store_keeps_the_graphs_in_use_and_works_without_a_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("RCNN_GRAPHS", str(tmp_path))
    monkeypatch.setattr(graph_store, "ROOM", 25)
    (own := tmp_path / "own.onnx").write_bytes(bytes(99))
    os.utime(own, (0, 0))
    for age, name in enumerate("abc"):
        graph_store.stored(name, lambda: bytes(10))
        os.utime(tmp_path / f"{name}{graph_store.SUFFIX}", (age, age))
    assert graph_store.stored("a", None) == bytes(10)
    graph_store.stored("d", lambda: bytes(10))
    assert sorted(path.stem for path in tmp_path.iterdir()) == ["a", "c", "d", "own"]
    monkeypatch.setenv("RCNN_GRAPHS", str(own / "below a file"))
    assert graph_store.stored("e", lambda: b"made") == b"made"


def test_the_runtime_leaves_no_telemetry_files(tmp_path):
    own = {name: value for name, value in os.environ.items() if not name.startswith("ORT_")}
    program = "import rcnn.runtime.in_onnx_runtime as ours; ours.onnxruntime.get_all_providers()"
    home = dict.fromkeys(("HOME", "XDG_CACHE_HOME"), str(tmp_path))
    subprocess.check_call([sys.executable, "-c", program], env=own | home)
    assert not any(tmp_path.iterdir())


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the runtime flushes only on x86")
def test_a_graph_that_opens_in_the_background_flushes_denormals():
    square = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["": 18]> g (float x) => (float y) { y = Mul(x, x) }'
    )
    program = (
        "import sys, numpy; from rcnn.runtime.in_onnx_runtime import Hardware, InOnnxRuntime; "
        "network = InOnnxRuntime(sys.stdin.buffer.read(), Hardware()); "
        "assert network(numpy.float32(1e-20))[0].view('int32') == 0"
    )
    subprocess.run([sys.executable, "-c", program], input=square.SerializeToString(), check=True)


def test_a_quantised_vit_gives_nearly_the_map_that_torch_does(tmp_path, monkeypatch):
    file, settings = saved(seeded_network("test_vit"), tmp_path), Maps(int8=True, pixels=6144)
    image = np.random.default_rng(0).integers(0, 256, (64, 96, 3), np.uint8)
    quantised = MapExtractor(file, settings, ["pool5"], CPU)
    monkeypatch.setenv("RCNN_RUNTIME", "torch")
    exact = MapExtractor(file, settings, ["pool5"], CPU)
    assert (quantised.network.arithmetic, exact.network.arithmetic) == ("fp32+int8", "fp32")
    ours, theirs = (each(image).floats["pool5"][0] for each in (quantised, exact))
    assert_near(ours, theirs, 0.05)
    assert np.abs(ours - theirs).max() > 0.002
