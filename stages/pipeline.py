"""Taking a run to some of its stages: checking, computing what is missing, and publishing."""

import time
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from rcnn.errors import RcnnError
from rcnn.runtime.memory import return_freed_memory
from rcnn.runtime.parallel import single_threaded_blas
from stages.advice import forecast, require_disk_space
from stages.cache.files import fingerprint
from stages.engine.costs import FEW, Cost
from stages.engine.earlier_models import PREVIOUS
from stages.engine.freshness import count_missing, lineage, own_reasons, snapshot
from stages.engine.records import Step
from stages.engine.stage import Stage, leading_to
from stages.executors.dispatch import compute
from stages.run import Run


class Outcome(NamedTuple):
    """What a stage did. `report` is its summary, and `table` names the table that shows that."""

    stage: str
    computed: int
    reused: int
    seconds: float
    report: Any = None
    table: str = ""

    def line(self) -> str:
        """Say in one line how much the stage computed and reused."""
        if not self.computed:
            return f"{self.stage:<14}up to date"
        counts = f"{self.computed:,} computed, {self.reused:,} reused"
        return f"{self.stage:<14}{counts}, {self.seconds:.1f} s"


class Pipeline:
    """Each method that takes `targets` acts on those stages and on all that they depend on."""

    def __init__(self, run: Run) -> None:
        run.data.raise_for_problems()
        self.run, self.stages, self.context = run, run.plan.stages, run.context
        self.keys, self.directory = run.context.keys, run.context.directory
        self.shard = None
        if run.placement.shard:
            number, count = run.placement.shard
            self.shard = set(run.data.samples[number % count :: count])

    def check(self, *targets: str) -> None:
        """Raise whatever can be known to be wrong, quickest first. No output is touched."""
        stages = self._leading_to(targets)
        for stage in reversed(stages):
            stage.check(self.context)
        for stage in self.stages:
            lineage(stage, self.keys)  # This reads every file that a setting names.
        if self.shard is not None:
            self._refuse_unshardable(stages)
        for step in (step for stage in stages for step in stage.fetched):
            self.context.filled(step)
        for step in (step for stage in reversed(stages) for step in stage.steps):
            for part in step.parts if self.keys.missing(step, self.shard) else ():
                part.check(self.context)

    def weigh(self, *targets: str) -> None:
        """Refuse work that will not fit on the disk, and announce a long wait."""
        costs = {stage.name: self._cost(stage.steps[0]) for stage in self._leading_to(targets)}
        require_disk_space(self.run.cache.folder, costs)
        if not self.run.placement.scheduler and (warning := forecast(self.run, costs)):
            self.run.console.say(warning)

    def prepare(self, *targets: str) -> None:
        """Do all that may still refuse the command: `check`, and then `weigh`."""
        self.check(*targets)
        self.weigh(*targets)

    def set_up(self, stage: Stage) -> None:
        """Compute what all of a stage's images need, which no shard can do in part."""
        self._compute(stage, stage.setup)

    def compute(self, *targets: str) -> Iterator[tuple[Stage, Outcome]]:
        """Fill the cache, and give each stage as it ends."""
        for stage in self._leading_to(targets):
            started = time.perf_counter()
            missing, total = count_missing(stage, self.keys, self.shard)
            if missing:
                self._say_why(stage)
                self._ask_for_every_slot()
                self.run.cache.claim_namespaces(self.run.out)
                self._compute(stage, stage.all_steps)
                if any(step.needs_device for step in stage.all_steps):
                    self.context.release()
                return_freed_memory()
            seconds = time.perf_counter() - started
            yield stage, Outcome(stage.name, missing, total - missing, seconds)

    def bring_up_to_date(self, *targets: str) -> Iterator[Outcome]:
        """Fill the cache, and keep the run directory in step."""
        self._record_seeded_split()
        keys, started = self.keys, time.perf_counter()
        for stage, outcome in self.compute(*targets):
            for output in stage.outputs:
                hashes = keys.lineage(output), keys.content(output)
                self.directory.publish(output.name, *hashes, partial(output.write, self.context))
            self.directory.remember(stage.name, now := snapshot(stage, self.stages, keys))
            report = (stage.summary or stage.steps[0].summary)(self.context)
            seconds = time.perf_counter() - started
            if outcome.computed:
                counts = {"computed": outcome.computed, "total": outcome.computed + outcome.reused}
                timing = {"lineage": now["lineage"], "seconds": seconds}
                timing["precision"] = self.run.hardware.precision
                self.directory.note_time(stage.name, timing | counts)
            yield outcome._replace(seconds=seconds, report=report, table=stage.steps[0].table)
            started = time.perf_counter()
        self._ask_for_every_slot()
        self.run.cache.claim_slots(self.run.out)
        self.run.cache.digests.save()

    def retire_stale_outputs(self) -> None:
        """Move what the settings no longer describe to `previous/`, before any work starts."""
        directory, outputs = self.directory, (o for stage in self.stages for o in stage.outputs)
        directory.clear_staging()
        current = {output.name: self.keys.lineage(output) for output in outputs}
        stale = [name for name in current if not directory.describes(name, current[name])]
        stale += [name for name in directory.published() if name not in (*current, "splits")]
        if present := [name for name in stale if (self.run.out / name).exists()]:
            for name in present:
                directory.retire(name)
            self.run.console.say(f"Out of date, so moved to {PREVIOUS}/: {', '.join(present)}.")

    def _compute(self, stage: Stage, steps: Sequence[Step]) -> None:
        with single_threaded_blas():
            for step in steps:
                compute(self.run, stage, step, self.shard if step in stage.steps else None)

    def _leading_to(self, targets: Sequence[str]) -> list[Stage]:
        return leading_to([s for name in targets for s in self.run.plan.named(name)], self.stages)

    def _cost(self, step: Step) -> Cost:
        numbers, images = self.keys.missing(step, self.shard), self.keys.images(step)
        if len(numbers) <= FEW * step.per_image:
            return Cost()
        return step.estimate(self.context, [images[n] for n in numbers if step.per_image])

    def _say_why(self, stage: Stage) -> None:
        if self.shard is None and (then := self.directory.snapshots.get(stage.name)):
            reasons = own_reasons(then, snapshot(stage, self.stages, self.keys), lost_files=True)
            if reasons:
                self.run.console.say(f"{stage.name}: {'; '.join(reasons)}")

    def _ask_for_every_slot(self) -> None:
        """The cache keeps for a run the slots that it has asked for."""
        for step in (step for stage in self.stages for step in (*stage.fetched, *stage.all_steps)):
            self.keys.missing(step, self.shard)

    def _refuse_unshardable(self, stages: list[Stage]) -> None:
        for stage in stages:
            if not stage.steps[0].per_image and self.keys.missing(stage.steps[0]):
                command = "finetune" if stage.name == "finetune" else "train"
                raise RcnnError(
                    f"{stages[-1].name} needs {stage.name}, which cannot be sharded. "
                    f"Run `rcnn {command}` without --shard first."
                )

    def _record_seeded_split(self) -> None:
        data = self.run.data
        lists = {"train": [s.id for s in data.train], "val": [s.id for s in data.test]}

        def write(folder: Path) -> None:
            folder.mkdir()
            for name, ids in lists.items():
                (folder / f"{name}.txt").write_text("".join(f"{i}\n" for i in ids), "utf-8")

        if data.datasets[0].splits.is_seeded:
            self.directory.publish("splits", fingerprint(lists), "", write)
        elif "splits" in self.directory.published():
            self.directory.retire("splits")
