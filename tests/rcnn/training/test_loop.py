"""The training loop, on a problem small enough to follow by hand."""

import numpy as np
import pytest
import torch
from torch import nn

from rcnn.errors import RcnnError
from rcnn.modeling.layers import seeded
from rcnn.runtime.hardware import Hardware
from rcnn.settings import Train
from rcnn.training.gradients import Part
from rcnn.training.job import Checkpoint, Job
from rcnn.training.loop import fit, fit_and_pause
from rcnn.training.optimiser import Optimiser, lr_factor
from tests.helpers import NEEDS_GPU, failing_on_call
from tests.pretend_device import NAME, pretend_device

CPU = Hardware("cpu", "fp32", 2)
CUDA = pytest.param("cuda", marks=NEEDS_GPU)


class Line:
    """Two layers learn the sum of their inputs. The first stands for the pretrained ones."""

    def __init__(self, steps=12, parts=2, poisoned=None):
        self.steps, self.parts_per_step, self.poisoned = steps, parts, poisoned
        with seeded(0):
            norm = [nn.BatchNorm2d(4)] * (parts == 1)
            self.network = nn.Sequential(nn.Conv2d(3, 4, 2), *norm, nn.Flatten(), nn.Linear(4, 1))
        self.network.to(memory_format=torch.channels_last)

    def pretrained(self):
        return self.network[0].parameters()

    def load(self, step):
        random = np.random.default_rng(step)
        inputs = torch.tensor(random.normal(0, 0.3, (self.parts_per_step, 8, 3, 2, 2))).float()
        if step == self.poisoned:
            inputs[-1] = np.nan
        return [Part([f"image {step}-{n}"], each, 1 / len(inputs)) for n, each in enumerate(inputs)]

    def losses(self, inputs, device):
        inputs = inputs.to(device)
        return {"error": (self.network(inputs)[:, 0] - inputs.sum((1, 2, 3))).square().mean()}


class Memory(Checkpoint):
    state = {}

    def restore(self):
        return self.state

    def offer(self, state):
        self.state = {name: array.copy() for name, array in state().items()}


def weights(task):
    return [value.tolist() for value in task.network.state_dict().values()]


def test_sgd_with_the_papers_rates_equals_the_obvious_loop():
    papers = {"rate": 0.1, "pretrained_factor": 0.1, "bias_factor": 2, "decay": 0.01}
    settings = Train(optimiser="sgd", warmup=0, drop_after=0.5, clip=0, **papers)
    log = fit(task := Line(), settings, CPU)

    plain, losses = Line(), []
    parameters = list(plain.network.parameters())
    speeds = [torch.zeros_like(p) for p in parameters]
    for step in range(12):
        loss = plain.losses(torch.cat([part.inputs for part in plain.load(step)]), "cpu")["error"]
        losses.append(loss.item())
        rows = parameters, torch.autograd.grad(loss, parameters), speeds
        for p, gradient, speed, rate, decay in zip(
            *rows, (0.01, 0.02, 0.1, 0.2), (0.01, 0) * 2, strict=True
        ):
            speed.mul_(0.9).add_(gradient + decay * p.data)
            p.data -= rate * (1 if step < 6 else 0.1) * speed
    torch.testing.assert_close(task.network.state_dict(), plain.network.state_dict())
    assert log["error"] == pytest.approx(losses, rel=1e-4) and log["step"] == [*range(1, 13)]


def test_the_rate_warms_up_and_follows_a_cosine():
    shares = [lr_factor(step, 100, Train(warmup=0.1)) for step in (0, 50, 99)]
    assert shares == pytest.approx([0.1, 0.5, 0], abs=1e-3)


def test_clipping_bounds_a_step():
    before = torch.nn.utils.parameters_to_vector(
        p.contiguous() for p in Line().network.parameters()
    )
    plain = {"rate": 1, "pretrained_factor": 1, "decay": 0, "warmup": 0}
    fit(task := Line(1), Train(optimiser="sgd", clip=0.01, **plain), CPU)
    after = torch.nn.utils.parameters_to_vector(p.contiguous() for p in task.network.parameters())
    assert before.dist(after).item() == pytest.approx(0.01, rel=1e-3)


@pytest.mark.parametrize("optimiser", ["sgd", "adamw"])
@pytest.mark.parametrize("parts, precision", [(1, "fp32"), (3, "fp32"), (2, "fp16")])
def test_a_bad_loss_names_its_image_and_the_checkpoint_resumes_exactly(optimiser, parts, precision):
    settings, job = Train(optimiser=optimiser, rate=0.01), Job(checkpoint=Memory())
    hardware = Hardware("cpu", precision, 2)
    with pytest.raises(RcnnError, match=f"not finite at step 8, on image 7-{parts - 1}\\."):
        fit(Line(parts=parts, poisoned=7), settings, hardware, job)
    assert len(job.checkpoint.state["history/rate"]) == 6
    resumed, unbroken = Line(parts=parts), Line(parts=parts)
    assert fit(resumed, settings, hardware, job) == fit(unbroken, settings, hardware)
    assert weights(resumed) == weights(unbroken)


@pytest.mark.parametrize("parts, steps", [(1, 9), (2, 9), (2, 0)])
def test_a_pause_changes_nothing(parts, steps):
    paused = fit_and_pause(Line(parts=parts), Train(), CPU, Job(), steps)
    resumed, unbroken = Line(parts=parts), Line(parts=parts)
    assert fit(resumed, Train(), CPU, paused=paused) == fit(unbroken, Train(), CPU)
    assert weights(resumed) == weights(unbroken) and len(paused.get("history/rate", [])) == steps


class Steep(Line):
    """Its gradient overflows fp16 at the first loss scale. It draws at random, as real tasks do."""

    def load(self, step):
        random = np.random.default_rng(step)
        return [part._replace(inputs=(part.inputs, random)) for part in super().load(step)]

    def losses(self, inputs, device):
        values, random = inputs
        return {"error": 1000 * super().losses(values * random.uniform(1, 2), device)["error"]}


def test_steps_that_overflow_in_fp16_are_repeated_and_not_skipped():
    settings = Train(optimiser="sgd", rate=5e-5, pretrained_factor=1, warmup=0, clip=0)
    exact, half = Steep(4, parts=1), Steep(4, parts=1)
    expected = fit(exact, settings, CPU)["error"]
    log = fit(half, settings, Hardware("cpu", "fp16", 2))
    assert log["error"] == pytest.approx(expected, rel=0.01)
    # Batch norm's statistics are among these, and count each step once.
    torch.testing.assert_close(
        half.network.state_dict(), exact.network.state_dict(), atol=2e-3, rtol=0
    )
    assert exact.network[-1].weight.dist(Steep(parts=1).network[-1].weight) > 0.1


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_gradient_that_no_loss_scale_makes_finite_stops_the_run(precision):
    task = Line()
    task.network[0].weight.register_hook(lambda gradient: gradient * np.inf)
    with pytest.raises(RcnnError, match="gradient is not finite at step 1,"):
        fit(task, Train(), Hardware("cpu", precision, 2))


@pytest.mark.parametrize("owner, name", [(nn.Module, "to"), (Line, "losses"), (Optimiser, "step")])
def test_running_out_of_memory_on_mps_is_explained(monkeypatch, owner, name):
    task = Line()
    failing_on_call(monkeypatch, owner, name, 1, RuntimeError("MPS backend out of memory (MPS"))
    with pytest.raises(RcnnError, match="runs out of memory in training"):
        fit(task, Train(), CPU)


def test_an_accelerator_saves_and_resumes_on_its_one_thread():
    job, hardware = Job(checkpoint=Memory()), Hardware(NAME, "auto", 2)
    resumed, unbroken = Line(parts=1), Line(parts=1)
    with pretend_device() as device:
        with pytest.raises(RcnnError, match="not finite at step 8"):
            fit(Line(parts=1, poisoned=7), Train(), hardware, job)
        assert fit(resumed, Train(), hardware, job) == fit(unbroken, Train(), hardware)
    assert weights(resumed) == weights(unbroken) and len(device.threads) == 1


@pytest.mark.parametrize("device", ["cpu", CUDA])
@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_it_learns_in_every_precision(device, precision):
    log = fit(Line(80), Train(rate=0.05, pretrained_factor=1), Hardware(device, precision, 2))
    assert log["error"][-1] < 0.02 * log["error"][0]
