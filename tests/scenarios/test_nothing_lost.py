"""Models outlive tweaks, moves, damage and neighbours, and settings stay with their dataset."""

import errno
import fcntl
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from safetensors.torch import load_file

from rcnn import Detector, RcnnError
from rcnn.data.demo_shapes import write_shapes
from rcnn.training.loop import fit
from stages.cache.bundle import Bundle
from stages.cache.locks import holding_run
from stages.cache.store import Cache, Slot
from tests.helpers import failing_on_call
from tests.project import FAST, FASTER, computed, contents, outputs, rcnn, rcnn_json, refusal, sets


@pytest.fixture
def other(project):
    write_shapes(project.root / "other", 5, 2, width=150, height=120)
    return project.root / "other"


def zero_second_half(path):
    """In place and with its dates kept, as a failing disk would."""
    status, data = path.stat(), path.read_bytes()
    path.write_bytes(data[: len(data) // 2].ljust(len(data), b"\0"))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def test_every_earlier_model_is_kept_once_and_listed(project, other):
    models, first_map = [contents(project.out / "model")], project.run("evaluate")["map"]
    for change in (["--voc", other], sets("svm.c=0.01"), sets("detect.nms=0.5"), sets("svm.c=1")):
        project.run("evaluate", *change)
        models.append(contents(project.out / "model"))
    listed = project.run("status")["earlier_models"]
    assert [contents(Path(each["model"])) for each in listed] == models[-2::-1]
    assert (listed[-1]["voc"], listed[-1]["map"]) == ([str(project.voc)], first_map)
    assert Detector.load(listed[-1]["model"], "cpu").classes == listed[-1]["classes"]
    assert "previous/model.kept-1" in rcnn("status", "--out", project.out).stdout
    assert len({path.stat().st_ino for path in project.out.rglob("backbone.safetensors")}) == 1

    for value in (0.01, 1) * 3:  # Going back and forth piles up no copies.
        project.run("detect", *sets(f"svm.c={value}"))
    kept = [contents(folder) for folder in project.out.glob("previous/model.kept-*")]
    assert all(kept.count(model) == 1 for model in kept)


def test_damage_to_the_shared_backbone_is_mended_in_every_model(project):
    first = contents(project.out / "model")
    project.run("detect", *sets("detect.nms=0.5"))
    zero_second_half(project.out / "model" / "backbone.safetensors")
    project.run("detect")
    assert contents(project.out / "previous" / "model.kept-1") == first


def test_a_cache_that_is_damaged_throughout_is_made_again(project):
    project.run("all", *FASTER)
    before = outputs(project.out)
    for path in project.cache.glob("*/*/*"):
        zero_second_half(path)
    shutil.rmtree(project.out / "model")
    project.run("all")
    assert outputs(project.out) == before


def test_models_are_kept_without_hard_links_too(project, monkeypatch):
    first = contents(project.out / "model")

    def refuse(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", refuse)
    for value in (0.4, 0.5):
        project.run("detect", *sets(f"detect.nms={value}"))
    assert contents(project.out / "previous" / "model.kept-1") == first


def test_the_demo_takes_over_no_run(project):
    before = contents(project.out)
    assert "take over" in refusal("demo", "--out", project.out)
    assert contents(project.out) == before


def test_make_continues_a_run_whose_path_has_a_tilde(project, monkeypatch):
    monkeypatch.setenv("HOME", str(project.root))
    assert computed(rcnn_json("all", "--or-demo", "--out", "~/run")) == {"report": 1}


def test_with_no_run_make_starts_the_demo_and_then_continues_it(project, monkeypatch):
    monkeypatch.chdir(project.root)
    monkeypatch.setattr("rcnn_cli.commands.demo.DEMO_IMAGES", (4, 2))
    assert "no run" in refusal("detect", "--or-demo")
    assert rcnn_json("all", "--or-demo", "--recipe", "tiny.toml")["images"] == 2
    assert computed(rcnn_json("detect", "--or-demo")) == computed(rcnn_json("demo")) == {}
    assert sorted(os.listdir("data")) == ["cache", "demo"]


@pytest.mark.parametrize("relocate", [shutil.move, shutil.copytree])
def test_pruning_spares_the_run_that_it_is_given(project, tmp_path, relocate):
    moved = relocate(project.out, tmp_path / "moved")
    if project.out.exists():  # The original goes its own way.
        project.run("evaluate", *sets("propose.top=20"))
    rcnn_json("cache", "prune", "--out", moved)
    assert computed(rcnn_json("evaluate", "--out", moved)) == {}


def test_pruning_spares_a_run_whose_cache_moved(project, tmp_path):
    cache = project.cache.rename(tmp_path / "moved")
    assert project_prunes(project, "--cache", cache) == 0


def project_prunes(project, *arguments):
    return rcnn_json("cache", "prune", "--out", project.out, *arguments)["removed"]["files"]


def test_a_run_that_has_not_said_what_it_uses_loses_nothing(project):
    (project.out / ".rcnn-claims.json").unlink()
    assert project_prunes(project) == 0


@pytest.mark.parametrize(
    "recipe, kind, tweak",
    [
        (FAST, "layers", "detect.nms=0.5"),
        ([], "svms", "detect.nms=0.5"),
        ([], "backbones", "detect.nms=0.5"),
        ([], "scored", "detect.nms=0.5"),
        ([], "features", "svm.c=0.01"),
    ],
)
def test_damaged_cache_files_are_made_again_and_never_used(project, recipe, kind, tweak):
    project.run("evaluate", *recipe)
    for path in project.cache.glob(f"{kind}/*/*"):
        zero_second_half(path)
    result = rcnn("evaluate", "--out", project.out, "--device", "cpu", *sets(tweak))
    assert result.exit_code == 0 and "damaged" in result.stderr
    assert outputs(project.out) == project.clean_outputs(*recipe, *sets(tweak))


@pytest.mark.parametrize("name", ["heads.safetensors", "backbone.safetensors"])
def test_a_damaged_model_is_refused(project, name):
    zero_second_half(project.out / "model" / name)
    with pytest.raises(RcnnError, match=f"damaged: {name}"):
        Detector.load(project.out)


def test_two_writers_at_once_never_mix_their_files(tmp_path, monkeypatch):
    def bundle():
        cache = Cache(tmp_path)
        return Bundle(
            [cache.namespace(file, "") for file in ("head.txt", "backbone.txt")], "inputs"
        )

    def interrupted(slot, data):
        if data.startswith(b"a") and data.endswith(b"backbone"):
            bundle().write(b"b%d head" % number, b"b%d backbone" % number)
        write(slot, data)

    write = Slot.write
    monkeypatch.setattr(Slot, "write", interrupted)
    for number in range(20):  # Which file sorts first depends on the digests.
        shutil.rmtree(tmp_path)
        bundle().write(b"a%d head" % number, b"a%d backbone" % number)
        assert len(list(tmp_path.glob("*/*/*"))) == 4
        assert len({Path(slot.path).read_text().split()[0] for slot in bundle().slots()}) == 1


def test_a_run_adopts_the_training_that_another_finished_first(project, monkeypatch):
    tweaks, calls = [*FAST, *sets("train.unfreeze=1")], []

    def overtaken(task, *others):
        log = fit(task, *others)
        calls.append(task)
        if len(calls) == 1:
            project.start("--out", project.root / "rival", *tweaks)
            for weights in task.network.parameters():  # as other rounding would
                weights.data += 0.001
        return log

    monkeypatch.setattr("stages.train.networks.fit", overtaken)
    project.run("evaluate", *tweaks)
    assert outputs(project.out) == outputs(project.root / "rival")
    assert computed(project.run("evaluate")) == {}


def test_a_lost_backbone_takes_its_head_with_it(project):
    project.run("evaluate", *FAST, *sets("train.unfreeze=1", "head.calibrate=false"))
    next(project.cache.glob("trained-backbones/*/*")).unlink()
    assert "train" in computed(project.run("evaluate", "--workers", 1))
    (head,) = project.cache.glob("layers/*/*")
    assert load_file(head).keys() == load_file(project.out / "model" / "heads.safetensors").keys()
    project.assert_the_model_repeats_the_run()


def test_a_full_disk_leaves_nothing_half_written(project, monkeypatch):
    failing_on_call(monkeypatch, shutil, "copyfile", 1, OSError(errno.ENOSPC, "No space left"))
    (project.out / ".rcnn-staging").mkdir()  # as a kill leaves it
    assert "disk is full" in project.refusal("detect", *sets("detect.nms=0.5"))
    assert not list(project.out.glob(".rcnn-staging*"))
    assert Detector.load(project.out / "previous" / "model", "cpu").classes


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP])
def test_a_file_system_without_locks(project, monkeypatch, code):
    def flock(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", flock)
    dead = subprocess.check_output([sys.executable, "-c", "import os; print(os.getpid())"])
    marker = project.out / ".rcnn-lock-marker"
    for leftover in (marker, project.cache / ".rcnn-cache-lock-marker"):
        leftover.write_text(f"{int(dead)}\n{socket.gethostname()}\n")
    assert computed(project.run("evaluate")) == {} and project_prunes(project) == 0
    with holding_run(project.out):
        assert f"process {os.getpid()}" in project.refusal("evaluate")
    marker.write_text("1\nanother-machine\n")
    assert f"delete {marker}" in project.refusal("evaluate")


def test_settings_about_the_data_stay_with_their_dataset(project, other):
    given = sets("evaluate.allow_trained=true", "data.rename=star:sun", "svm.c=0.01")
    project.run("propose", "--skip-bad", "--test-split", "train", *given)
    (project.root / "second.toml").write_text('extends = "tiny.toml"')
    said = rcnn("propose", "--out", project.out, "--recipe", project.root / "second.toml").stderr
    assert "svm.c=0.01" in said and "sun" in project.run("evaluate")["ap"]

    (image := other / "JPEGImages" / "000000.jpg").write_text("broken")
    assert "--skip-bad" in project.refusal("evaluate", "--voc", other)
    assert "--skip-bad" in project.refusal("evaluate", "--voc", project.voc, "--voc", other)
    shutil.copy(image.with_stem("000006"), image)
    assert "allow_trained" in project.refusal("evaluate", "--voc", other)
    assert "star" in project.run("train-svm", "--voc", other)["reports"]["train-svm"]

    assert (
        "again" not in rcnn("status", "--out", project.out, "--voc", project.voc, "--reset").stderr
    )
    back = project.run("evaluate", "--voc", project.voc)
    assert "sun" in back["ap"] and back["split"] == "train"


def test_a_dataset_keeps_its_settings_when_it_moves_but_not_when_it_is_replaced(project, other):
    project.run("evaluate", *sets("data.rename=star:sun"))
    (link := project.root / "link").symlink_to(project.voc)
    assert computed(project.run("evaluate", "--voc", link)) == {}
    moved = project.voc.rename(project.root / "moved")
    assert computed(project.run("evaluate", "--voc", moved)) == {}
    shutil.rmtree(moved)
    assert "star" in project.run("train-svm", "--voc", other)["reports"]["train-svm"]


def test_a_precision_that_changes_nothing_is_pointed_out(project):
    def says_so(*arguments):
        return "changes nothing" in rcnn("extract", "--out", project.out, *arguments).stderr

    assert says_so("--precision=fp32") and not says_so()
    assert not says_so("--precision=fp32", *sets("propose.top=20"))
    assert not says_so("--precision=fp32")
