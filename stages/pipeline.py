"""The order of the stages: bringing some up to date, and telling which are."""

import time
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from rcnn.errors import RcnnError
from rcnn.memory import return_freed_memory
from rcnn.parallel import one_core_each
from stages import executors
from stages.advice import forecast, insist_on_disk
from stages.changes import describe_changes
from stages.earlier_models import PREVIOUS
from stages.files import fingerprint
from stages.plan import plan
from stages.run import Run
from stages.run_directory import Output
from stages.stage import PerImageStage, Stage

WITHOUT = {
    "finetune": "; finetune.enabled=true adds it to R-CNN and SPPnet",
    "extract": ", because a backbone that trains has no feature cache",
}


class Outcome(NamedTuple):
    stage: str
    computed: int
    reused: int
    seconds: float
    report: Any = None


class Status(NamedTuple):
    stage: str
    fresh: bool
    cached: int
    total: int
    reasons: list[str]


class Pipeline:
    def __init__(self, run: Run) -> None:
        run.data.insist_sound()
        self.run = run
        self.stages = plan(run)
        self.directory = run.directory

    def check(self, *targets: str) -> None:
        """Raise whatever can be known to be wrong. The run directory is left as it is."""
        stages = self._leading_to(targets)
        if self.run.placement.shard:
            _insist_shardable(stages)
        for stage in reversed(stages):  # the quick refusals first
            stage.prepare()
        self._outputs  # noqa: B018  (which reads every file that a setting names)

    def weigh(self, *targets: str) -> None:
        """Refuse work that will not fit on the disk, and announce a long wait."""
        costs = {stage.name: stage.cost_left() for stage in self._leading_to(targets)}
        insist_on_disk(self.run, costs)
        if not self.run.placement.scheduler and (warning := forecast(self.run, costs)):
            self.run.console.say(warning)

    def prepare(self, *targets: str) -> None:
        self.check(*targets)
        self.weigh(*targets)

    def compute(self, *targets: str) -> Iterator[tuple[Stage, Outcome]]:
        """Fill the cache. Gives each stage as it ends."""
        for stage in self._leading_to(targets):
            started, (missing, total) = time.perf_counter(), stage.tally()
            if missing:
                if not self.run.placement.shard and (reasons := self._own_reasons(stage)):
                    self.run.console.say(f"{stage.name}: {'; '.join(reasons)}")
                self._ask_for_every_slot()
                self.run.cache.claim_shelves(self.run.out)
                with one_core_each():
                    executors.compute(stage)
                stage.release()
                return_freed_memory()
            seconds = time.perf_counter() - started
            yield stage, Outcome(stage.name, missing, total - missing, seconds)

    def bring_up_to_date(self, *targets: str) -> Iterator[Outcome]:
        """`compute`, and keep the run directory in step."""
        self._record_seeded_split()
        started = time.perf_counter()
        for stage, outcome in self.compute(*targets):
            for output in stage.outputs():
                self.directory.publish(output)
            needs = {need.name: need.lineage for need in stage.needs}
            self.directory.remember(
                stage.name, stage.sources | {"lineage": stage.lineage, "needs": needs}
            )
            report, seconds = stage.report(), time.perf_counter() - started
            if outcome.computed:
                counts = {"computed": outcome.computed, "total": outcome.computed + outcome.reused}
                timing = {"lineage": stage.lineage, "seconds": seconds}
                timing["precision"] = self.run.hardware.precision
                self.directory.note_time(stage.name, timing | counts)
            yield outcome._replace(seconds=seconds, report=report)
            started = time.perf_counter()
        self._ask_for_every_slot(after=self._leading_to(targets))
        self.run.cache.claim_slots(self.run.out)
        self.run.cache.digests.save()

    def stage(self, name: str) -> Any:
        """The stage of that name, or None."""
        return next((stage for stage in self.stages if stage.name == name), None)

    def status(self) -> list[Status]:
        statuses: dict[str, Status] = {}
        for stage in self.stages:
            missing, total = stage.tally()
            absent = [o.name for o in stage.outputs() if not self.directory.describes(o)]
            waiting = [need.name for need in stage.needs if not statuses[need.name].fresh]
            reasons = []
            if missing or absent:
                reasons = self._own_reasons(stage, lost_files=bool(missing and not waiting))
                if waiting:
                    reasons.append(f"after {' and '.join(waiting)}")
                elif not missing:
                    reasons.append(f"{' and '.join(absent)} must be written from the cache")
                elif not reasons:
                    then = self.directory.sources.get(stage.name, {}).get("needs", {})
                    changed = [
                        n.name for n in stage.needs if then.get(n.name, n.lineage) != n.lineage
                    ]
                    reasons.append(
                        f"{' and '.join(changed)} changed" if changed else "not finished yet"
                    )
            statuses[stage.name] = Status(stage.name, not reasons, total - missing, total, reasons)
        return list(statuses.values())

    def _own_reasons(self, stage: Stage, lost_files: bool = True) -> list[str]:
        """Why a stage that has finished before has work again, apart from the stages before it."""
        then = self.directory.sources.get(stage.name)
        if then and then["lineage"] == stage.lineage:
            return ["some of its cached files are missing or damaged"] if lost_files else []
        return describe_changes(then, stage.sources) if then else []

    def _leading_to(self, targets: Sequence[str]) -> list[Stage]:
        """Where no stage is called `train`, that means all whose names begin so."""
        names, wanted = [stage.name for stage in self.stages], set()
        for target in targets:
            family = [name for name in names if name.startswith(f"{target}-")]
            if not (meant := [target] if target in names else family):
                raise RcnnError(
                    f"With these settings there is no {target} stage{self._why_no(target)}. "
                    f"The stages are: {', '.join(names)}."
                )
            wanted.update(meant)
        for stage in reversed(self.stages):
            if stage.name in wanted:
                wanted.update(need.name for need in stage.needs)
        return [stage for stage in self.stages if stage.name in wanted]

    def _why_no(self, target: str) -> str:
        is_segmenter = self.run.settings.segment.enabled
        return ", because this run segments" if is_segmenter else WITHOUT.get(target, "")

    @cached_property
    def _outputs(self) -> list[Output]:
        return [output for stage in self.stages for output in stage.outputs()]

    def _ask_for_every_slot(self, after: Sequence[Stage] = ()) -> None:
        """So that the cache knows of them, and keeps them for this run."""
        for stage in self.stages:
            if stage not in after:
                stage.tally()

    def retire_stale_outputs(self) -> None:
        self.directory.clear_staging()
        stale = [output.name for output in self._outputs if not self.directory.describes(output)]
        current = {"splits", *(output.name for output in self._outputs)}
        stale += [name for name in self.directory.published() if name not in current]
        if present := [name for name in stale if (self.run.out / name).exists()]:
            for name in present:
                self.directory.retire(name)
            self.run.console.say(f"Out of date, so moved to {PREVIOUS}/: {', '.join(present)}.")

    def _record_seeded_split(self) -> None:
        data = self.run.data
        if not data.datasets[0].splits.is_seeded:
            if "splits" in self.directory.published():
                self.directory.retire("splits")
            return
        lists = {"train": [s.id for s in data.train], "val": [s.id for s in data.test]}

        def write(folder: Path) -> None:
            folder.mkdir()
            for name, ids in lists.items():
                (folder / f"{name}.txt").write_text("".join(f"{i}\n" for i in ids), "utf-8")

        self.directory.publish(Output("splits", fingerprint(lists), str, write))


def _insist_shardable(stages: list[Stage]) -> None:
    for stage in stages:
        if not isinstance(stage, PerImageStage) and stage.tally()[0]:
            command = "finetune" if stage.name == "finetune" else "train"
            raise RcnnError(
                f"{stages[-1].name} needs {stage.name}, which cannot be sharded. "
                f"Run `rcnn {command}` without --shard first."
            )
