"""The order of the stages: bringing some up to date, and telling which are."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from rcnn.memory import return_freed_memory
from rcnn.parallel import one_core_each
from stages.advice import forecast, insist_on_disk
from stages.changes import describe_changes
from stages.detect import Detect
from stages.evaluate import Evaluate
from stages.extract_maps import ExtractMaps
from stages.extract_warps import ExtractWarps
from stages.files import fingerprint
from stages.propose import Propose
from stages.run import Run
from stages.run_directory import PREVIOUS, RunDirectory
from stages.stage import Output, Stage
from stages.train_bbox import TrainBbox
from stages.train_svm import TrainSvm

EXTRACTORS = {"warp": ExtractWarps, "map": ExtractMaps}


class Outcome(NamedTuple):
    stage: str
    computed: int
    reused: int
    seconds: float
    report: Any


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
        propose = Propose(run)
        extract = EXTRACTORS[run.settings.features.method](run, propose)
        svm, bbox = TrainSvm(run, extract), TrainBbox(run, extract)
        detect = Detect(run, svm, bbox)
        self.stages: list[Stage] = [propose, extract, svm, bbox, detect, Evaluate(run, detect)]
        self.directory = RunDirectory(run.out, run.cache.digests)

    def prepare(self, target: str) -> None:
        """Raise whatever can be known to be wrong. The run directory is left as it is."""
        stages = self._leading_to(target)
        for stage in reversed(stages):  # the quick refusals first
            stage.prepare()
        self._outputs = [output for stage in self.stages for output in stage.outputs()]
        costs = {stage.name: stage.cost_left() for stage in stages}
        insist_on_disk(self.run, costs)
        if warning := forecast(self.run, costs):
            self.run.console.say(warning)

    def bring_up_to_date(self, target: str) -> Iterator[Outcome]:
        run, cache, stages = self.run, self.run.cache, self._leading_to(target)
        self._retire_stale_outputs()
        self._record_seeded_split()
        for stage in stages:
            started = time.perf_counter()
            missing, total = stage.tally()
            if missing:
                if reasons := self._own_reasons(stage):
                    run.console.say(f"{stage.name}: {'; '.join(reasons)}")
                self._ask_for_every_slot(self.stages)
                cache.claim_shelves(run.out)
                with one_core_each():
                    stage.compute()
                stage.release()
                return_freed_memory()
            for output in stage.outputs():
                self.directory.publish(output)
            self.directory.remember(
                stage.name,
                stage.sources
                | {
                    "lineage": stage.lineage,
                    "needs": {need.name: need.lineage for need in stage.needs},
                },
            )
            report, seconds = stage.report(), time.perf_counter() - started
            yield Outcome(stage.name, missing, total - missing, seconds, report)
        self._ask_for_every_slot(self.stages[1:] if len(stages) < len(self.stages) else [])
        cache.claim_slots(run.out)
        cache.digests.save()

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

    def _leading_to(self, target: str) -> list[Stage]:
        wanted = {target}
        for stage in reversed(self.stages):
            if stage.name in wanted:
                wanted.update(need.name for need in stage.needs)
        return [stage for stage in self.stages if stage.name in wanted]

    @staticmethod
    def _ask_for_every_slot(stages: list[Stage]) -> None:
        """So that the cache knows of them, and keeps them for this run."""
        for stage in stages:
            stage.tally()

    def _retire_stale_outputs(self) -> None:
        stale = [output.name for output in self._outputs if not self.directory.describes(output)]
        if present := [name for name in stale if (self.run.out / name).exists()]:
            for name in present:
                self.directory.retire(name)
            self.run.console.say(f"Out of date, so moved to {PREVIOUS}/: {', '.join(present)}.")

    def _record_seeded_split(self) -> None:
        data = self.run.data
        if not data.datasets[0].splits.is_seeded:
            if self.directory.has_published("splits"):
                self.directory.retire("splits")
            return
        lists = {"train": [s.id for s in data.train], "val": [s.id for s in data.test]}

        def write(folder: Path) -> None:
            folder.mkdir()
            for name, ids in lists.items():
                (folder / f"{name}.txt").write_text("".join(f"{i}\n" for i in ids), "utf-8")

        self.directory.publish(Output("splits", fingerprint(lists), str, write))
