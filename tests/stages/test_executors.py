"""Every way to spread the work must give what one process does."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file

from rcnn.errors import RcnnError
from rcnn.training.gradients import Rank
from stages.executors.remote import RemoteJob
from stages.run import Run
from tests.clusters import HOST, dask_cluster, free_port, torchrun, wait_until
from tests.project import FASTER, FP32, computed, outputs, rcnn, rcnn_json, refusal, sets


def test_dask_matches_a_local_run_though_a_worker_is_killed(project):
    cache = project.root / "cache-dask"
    with dask_cluster(project.root, 2) as (address, workers), ThreadPoolExecutor() as threads:

        def kill_midway():
            wait_until(lambda: len([*cache.glob("features/*/*.h5")]) >= 3)
            workers[0].kill()
            return len([*cache.glob("features/*/*.h5")])

        done_by_then = threads.submit(kill_midway)
        summary = project.start("--scheduler", address, name="-dask")
    assert done_by_then.result() < 18 == summary["stages"]["extract"]["computed"]
    assert outputs(project.root / "run-dask") == outputs(project.out)


def test_a_scheduler_that_is_not_there(project, monkeypatch):
    monkeypatch.setattr("stages.executors.dask.CONNECT_SECONDS", 0.2)
    address = f"tcp://{HOST}:{free_port()}"
    said = project.refusal("propose", "--scheduler", address, *sets("propose.seed=1"))
    assert f"No Dask scheduler answers at {address}" in said


def test_a_worker_refuses_what_it_does_not_see_alike(project):
    run = Run.open(project.out)
    (stage,) = run.plan.named("extract")
    job = RemoteJob.of(run, stage, stage.steps[0])
    step, context = job.rebuild()
    assert (context.keys.missing(step), len(context.keys.images(step))) == ([], 18)
    with pytest.raises(RcnnError, match="cannot see"):
        replace(job, cache=project.root / "elsewhere").rebuild()
    project.image(3).write_bytes(project.image(4).read_bytes())
    with pytest.raises(RcnnError, match="sees other files"):
        job.rebuild()


def test_a_process_for_each_device(project):
    result = rcnn("extract", *project.arguments("-two")[1:], "--device", "cpu,cpu")
    assert "extract runs on cpu, cpu" in result.stderr
    assert "extract" not in computed(project.start(name="-two"))
    assert outputs(project.root / "run-two") == outputs(project.out)


@pytest.mark.parametrize("first", [0, 1])
def test_shards_share_the_images_out(project, first):
    options = project.arguments("-shards")[1:]
    shards = [f"--shard={number}/4" for number in range(first, first + 4)]
    counts = [computed(rcnn_json("extract", *options, shard)) for shard in shards]
    assert sorted(each["extract"] for each in counts) == [4, 4, 5, 5]
    assert "Run `rcnn train` without --shard" in refusal("detect", *options, shards[0])
    assert list(computed(rcnn_json("train", *options))) == ["train-svm", "train-bbox"]
    assert sum(computed(rcnn_json("detect", *options, shard))["detect"] for shard in shards) == 6
    assert computed(project.start(name="-shards")) == {"evaluate": 1}
    assert outputs(project.root / "run-shards") == outputs(project.out)


@pytest.mark.parametrize(
    "arguments", ["all --shard=1/2", "extract --shard=3/2", "extract --shard=0/0"]
)
def test_wrong_shards_are_wrong_usage(project, arguments):
    assert rcnn(*arguments.split(), "--out", project.out).exit_code == 2


def test_ranks_share_any_count_out_whole():
    shares = [[*range(5)][Rank(number, 3).share_of(5)] for number in range(3)]
    assert shares == [[0, 1], [2, 3], [4]]
    assert [[7][Rank(number, 2).share_of(1)] for number in range(2)] == [[7], []]


SGD = "optimiser=sgd", "rate=0.05", "pretrained_factor=1", "epochs=0", "min_steps=4"


@pytest.mark.parametrize(
    "command, tweaks",
    [
        # Three images fall unevenly on two ranks, and the RPN's steps leave one idle.
        (
            "train",
            [*FASTER, *sets("train.images=3", "train.unfreeze=1", "rpn.schedule=alternating")],
        ),
        ("finetune", sets("finetune.enabled=true", "finetune.regions=15")),
    ],
)
def test_two_ranks_learn_what_one_process_does(project, command, tweaks):
    tweaks = [*tweaks, *sets(*(f"{command}.{each}" for each in SGD)), FP32]
    alone = project.run(command, *tweaks)
    shared = torchrun(2, command, *project.arguments("-ranks")[1:], *tweaks)
    assert computed(shared).items() >= computed(alone).items()
    assert shared["reports"][command] == pytest.approx(alone["reports"][command], rel=1e-3)
    for kind in ("layers", "trained-backbones"):
        assert (paths := sorted(project.cache.glob(f"{kind}/*/*.safetensors")))
        for path in paths:  # a folder follows from the settings, and a file's name from rounding
            (twin,) = (project.root / "cache-ranks" / kind / path.parent.name).glob("*.safetensors")
            torch.testing.assert_close(load_file(twin), load_file(path), atol=1e-4, rtol=1e-3)
    start = load_file(project.root / "tiny.safetensors")
    trained = (each for path in paths for each in load_file(path).items())
    assert max((values - start[name]).abs().max() for name, values in trained) > 1e-3
