"""A folder with a dataset, a cache and a run, driven through the command line."""

import json
import shutil
import subprocess
import sys

import numpy as np
import timm
import torch
from click.testing import CliRunner
from safetensors.torch import save_file

from rcnn import Detector, read_image
from rcnn.data.demo_shapes import write_shapes
from rcnn.evaluation.result_files import read_results
from rcnn_cli.main import main

STAGES = ["propose", "extract", "train-svm", "train-bbox", "detect", "evaluate"]
TINY_RECIPE = """
[propose]
mode = "single"
top = 40

[features]
backbone = "tiny.safetensors"
architecture = "test_resnet"
size = 64
padding = 8
"""


def write_template(root):
    """A small dataset, seeded weights and a recipe for them."""
    write_shapes(root / "voc", 12, 6, width=160, height=128)
    torch.manual_seed(0)
    model = timm.create_model("test_resnet", zero_init_last=False)
    save_file(model.state_dict(), root / "tiny.safetensors")
    (root / "tiny.toml").write_text(TINY_RECIPE)


def rcnn(*arguments):
    return CliRunner().invoke(main, [str(argument) for argument in arguments])


def rcnn_json(*arguments):
    result = rcnn(*arguments, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def predicted_without_torch(model, photo, *nor):
    program = "import sys; from rcnn_cli.main import main; main(standalone_mode=False); "
    program += f"assert not sys.modules.keys() & {['torch', *nor]}"
    command = "predict", model, photo, "--threshold=0", "--device=cpu", "--json"
    return json.loads(subprocess.check_output([sys.executable, "-c", program, *command]))[0]


def refusal(*arguments):
    """The message of a command that must fail as bad input does."""
    result = rcnn(*arguments)
    assert result.exit_code == 1, result.output
    assert "Traceback" not in result.output and "RCNN_DEBUG" not in result.output, result.output
    return result.stderr


def computed(summary):
    """The stages that computed anything, and how much."""
    return {name: s["computed"] for name, s in summary["stages"].items() if s["computed"]}


def sets(*assignments):
    return [f"--set={assignment}" for assignment in assignments]


FAST = sets(
    *("features.method=map", "features.layer=pool4", "maps.pixels=40000", "pooling.method=align"),
    *("head.method=fast-rcnn", "head.neck=32", "head.width=64", "detect.rescore=true"),
    *("train.epochs=0", "train.min_steps=8", "train.images=2", "train.regions=32"),
)
FP32 = "--precision=fp32"
FASTER = [*FAST, *sets("propose.method=rpn", "rpn.width=16", "rpn.sizes=32,64")]


def two_stream(project, recipe="faster", *tweaks):
    """The options for a built-in recipe, with the project's small network as both backbones."""
    weights = project.root / "tiny.safetensors"
    backbones = (
        f"{section}.{setting}"
        for section in ("features", "fine")
        for setting in (f"backbone={weights}", "architecture=test_resnet")
    )
    small = "features.layer=pool4", "head.neck=32", "head.width=64", "train.epochs=0"
    searched = ("propose.mode=single", "propose.top=40") if recipe == "fast" else ()
    return ["--recipe", recipe, *sets(*backbones, *small, "train.min_steps=8", *searched, *tweaks)]


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def outputs(out):
    """The bytes of all that a run produces."""
    return contents(out / "results"), contents(out / "model"), (out / "metrics.json").read_bytes()


class Project:
    def __init__(self, root):
        self.root, self.voc, self.out, self.cache = root, root / "voc", root / "run", root / "cache"

    @classmethod
    def copy_of(cls, template, root):
        shutil.copytree(template, root)
        project = cls(root)
        assert computed(project.start()) == {}
        return project

    def arguments(self, name=""):
        """`rcnn evaluate` with every path given. A `name` gives it a run and a cache of its own."""
        return [
            *(
                "evaluate",
                "--voc",
                self.voc,
                "--recipe",
                self.root / "tiny.toml",
                "--device",
                "cpu",
            ),
            *("--out", f"{self.out}{name}", "--cache", f"{self.cache}{name}"),
        ]

    def start(self, *arguments, name=""):
        return rcnn_json(*self.arguments(name), *arguments)

    def run(self, command, *arguments):
        return rcnn_json(command, "--out", self.out, "--device", "cpu", *arguments)

    def refusal(self, command, *arguments):
        return refusal(command, "--out", self.out, *arguments)

    def clean_outputs(self, *arguments):
        """Those of a run from an empty cache."""
        self.start(*arguments, name="-clean")
        return outputs(self.root / "run-clean")

    def assert_tweaks_compute(self, options, expected, workers):
        """Each tweak adds to those before it, and the end must be that of a clean run."""
        self.run("evaluate", *options)
        for tweak, stages in expected.items():
            before = contents(self.out / "results")
            assert computed(self.run("evaluate", *sets(tweak))) == stages, tweak
            assert contents(self.out / "results") != before, tweak
        assert computed(self.run("evaluate")) == {}
        clean = self.clean_outputs(*options, *sets(*expected), "--workers", workers)
        assert outputs(self.out) == clean

    def assert_the_model_repeats_the_run(self, number=14, precision="auto"):
        found = Detector.load(self.out, "cpu", precision)(read_image(self.image(number)), 0)
        assert found.names and 0 < found.scores.min() <= found.scores.max() <= 1
        for name in set(found.names):
            ids, scores, boxes = read_results(self.out / "results" / f"comp4_det_val_{name}.txt")
            ours, theirs = np.array(found.names) == name, np.array(ids) == f"{number:06}"
            np.testing.assert_allclose(found.boxes[ours], boxes[theirs], atol=0.05)
            np.testing.assert_allclose(found.scores[ours], scores[theirs], atol=1e-3)

    def annotation(self, number):
        return self.voc / "Annotations" / f"{number:06}.xml"

    def image(self, number):
        return self.voc / "JPEGImages" / f"{number:06}.jpg"
