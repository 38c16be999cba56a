"""Kills, full disks, neighbours and pruning lose nothing and leave nothing stale."""

import errno
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import rcnn.modeling.features.warped
import rcnn.training.box_regression
import rcnn.training.svm.hard_negative_mining
from rcnn.data.demo_shapes import write_shapes
from tests.helpers import failing_on_call
from tests.kills import survive
from tests.project import Project, computed, contents, outputs, rcnn_json, refusal, sets
from tests.project import rcnn as command


@pytest.mark.skipif(sys.platform != "linux", reason="forks after importing torch")
def test_killed_runs_resume_to_the_same_bytes(project):
    assert survive(project, kills=3).total() >= 3


@pytest.mark.parametrize(
    "owner, step, fatal, in_all",
    [
        (rcnn.training.svm.hard_negative_mining, "_hard_negatives", 9, 12),
        (rcnn.training.box_regression, "_ridge", 3, 4),
    ],
)
def test_training_resumes_from_its_checkpoint(project, monkeypatch, owner, step, fatal, in_all):
    monkeypatch.setattr("stages.cache.checkpoint.SECONDS", 0)
    calls = failing_on_call(monkeypatch, owner, step, fatal, KeyboardInterrupt)
    assert "Interrupted" in refusal(*project.arguments("-clean"), "--workers", 1)
    calls[:] = [None] * 100
    assert project.clean_outputs() == outputs(project.out)
    assert len(calls) - 100 == in_all - fatal + 1
    assert not list(project.root.glob("cache-clean/*/*/*.partial"))


def test_adding_images_computes_those_alone(project):
    shutil.rmtree(project.voc)
    write_shapes(project.voc, 12, 16, width=160, height=128)
    assert computed(project.run("evaluate")) == {
        "propose": 10,
        "extract": 10,
        "detect": 10,
        "evaluate": 1,
    }


def test_moving_the_dataset_or_saving_a_label_again_recomputes_nothing(project):
    project.annotation(0).write_text(project.annotation(0).read_text().replace("\n", "\r\n"))
    project.voc.rename(project.root / "moved")
    assert "--voc" in project.refusal("evaluate")
    assert computed(project.run("evaluate", "--voc", project.root / "moved")) == {}


@pytest.mark.parametrize("kind", ["proposals", "object-features", "svms", "sigmoids", "detections"])
@pytest.mark.parametrize("damage", [os.unlink, lambda path: os.truncate(path, 9)])
def test_a_lost_cache_file_is_made_again_with_a_notice(project, kind, damage):
    before = outputs(project.out)
    damage(min(project.cache.glob(f"{kind}/*/*")))
    result = command("evaluate", "--out", project.out, "--device", "cpu")
    assert result.exit_code == 0 and "missing or damaged" in result.stderr
    assert outputs(project.out) == before


def test_a_file_that_changes_during_the_run_poisons_nothing(project, monkeypatch):
    original, read = project.image(5).read_bytes(), rcnn.data.sample.Sample.read

    def racing(sample):
        if sample.id == "000005":
            shutil.copy(project.image(6), project.image(5))
        return read(sample)

    with monkeypatch.context() as patch:
        patch.setattr("rcnn.data.sample.Sample.read", racing)
        assert "changed during the run" in refusal(*project.arguments("-clean"))
    project.image(5).write_bytes(original)
    assert project.clean_outputs() == outputs(project.out)


def test_a_dead_worker_ends_the_run(project, monkeypatch):
    failing_on_call(monkeypatch, rcnn.ops.warp, "warp_with_opencv", 8, MemoryError("no more"))
    result = command(*project.arguments("-clean"))
    assert result.exit_code == 1 and "no more" in result.stderr


def test_a_disk_that_is_too_small_is_refused_at_once(project, monkeypatch):
    needed = sum(path.stat().st_size for path in project.cache.glob("features/*/*"))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=needed / 2))
    assert "GB free" in refusal(*project.arguments("-clean"))
    assert not (project.root / "cache-clean" / "proposals").exists()
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=needed * 2))
    project.start(name="-clean")


def test_a_disk_that_fills_keeps_finished_work(project, monkeypatch):
    failing_on_call(monkeypatch, Path, "write_bytes", 45, OSError(errno.ENOSPC, "No space left"))
    assert "disk is full" in refusal(*project.arguments("-clean"))
    assert not list(project.root.glob("cache-clean/*/*/.*.tmp"))
    assert 0 < computed(project.start(name="-clean"))["extract"] < 18
    assert outputs(project.root / "run-clean") == outputs(project.out)


def test_two_runs_share_a_cache_at_once(project):
    start = [sys.executable, "-m", "rcnn_cli", *project.arguments("-shared")]
    runs = [subprocess.Popen([*start, "--out", project.root / name]) for name in "ab"]
    assert [run.wait() for run in runs] == [0, 0]
    assert outputs(project.root / "a") == outputs(project.root / "b") == outputs(project.out)


def test_pruning_removes_what_no_run_uses_and_nothing_else(project):
    def prune():
        return rcnn_json("cache", "prune", "--cache", project.cache)["removed"]["files"]

    mine = next(project.cache.glob("features/*")) / "notes.txt"
    mine.write_text("mine")
    project.start("--out", project.root / "other", *sets("propose.top=20"))
    project.run("propose")  # a short command must not give up the later stages' files
    assert prune() == 0

    shutil.rmtree(project.root / "other")
    before, sizes = contents(project.cache), rcnn_json("cache", "--out", project.out)
    assert prune() > 18 and mine.exists()
    gone = before.keys() - contents(project.cache).keys()
    assert sum(len(before[name]) for name in gone) == sum(
        k["unused"] for k in sizes["kinds"].values()
    )
    assert computed(project.run("evaluate")) == {}


def test_pruning_spares_the_work_of_an_interrupted_run(project, monkeypatch):
    failing_on_call(
        monkeypatch, rcnn.training.svm.hard_negative_mining, "_hard_negatives", 1, KeyboardInterrupt
    )
    project.refusal("evaluate", "--device", "cpu", *sets("propose.top=20"))
    rcnn_json("cache", "prune", "--out", project.out)
    assert "extract" not in computed(project.run("evaluate"))


def test_renaming_the_whole_project_loses_nothing(project):
    moved = Project(project.root.rename(project.root.with_name("renamed")))
    assert rcnn_json("cache", "prune", "--out", moved.out)["removed"]["files"] == 0
    assert computed(moved.run("evaluate", "--recipe", moved.root / "tiny.toml")) == {}
    assert not project.root.exists()


def test_only_a_cache_can_be_pruned(tmp_path):
    assert "no cache" in refusal("cache", "prune", "--cache", tmp_path)
