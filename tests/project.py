"""A folder with a dataset, a cache and a run, driven through the command line."""

import json
import shutil

from click.testing import CliRunner

from rcnn_cli.main import main

STAGES = ["propose", "extract", "train-svm", "train-bbox", "detect", "evaluate"]


def rcnn(*arguments):
    return CliRunner().invoke(main, [str(argument) for argument in arguments])


def rcnn_json(*arguments):
    result = rcnn(*arguments, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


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

    def start(self, *arguments, name=""):
        """`rcnn all` with every path given. A `name` gives it a run and a cache of its own."""
        return rcnn_json(
            *("all", "--voc", self.voc, "--recipe", self.root / "tiny.toml", "--device", "cpu"),
            *("--out", f"{self.out}{name}", "--cache", f"{self.cache}{name}", *arguments),
        )

    def run(self, command, *arguments):
        return rcnn_json(command, "--out", self.out, "--device", "cpu", *arguments)

    def refusal(self, command, *arguments):
        return refusal(command, "--out", self.out, *arguments)

    def clean_outputs(self, *arguments):
        """Those of a run from an empty cache."""
        self.start(*arguments, name="-clean")
        return outputs(self.root / "run-clean")

    def annotation(self, number):
        return self.voc / "Annotations" / f"{number:06}.xml"

    def image(self, number):
        return self.voc / "JPEGImages" / f"{number:06}.jpg"
