"""The order of the stages: bringing some up to date, and telling which are."""

import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from rcnn.parallel import one_core_each
from stages.advice import forecast
from stages.census import count_objects
from stages.changes import describe_changes
from stages.detect import Detect
from stages.evaluate import Evaluate
from stages.extract_maps import ExtractMaps
from stages.extract_warps import ExtractWarps
from stages.propose import Propose
from stages.run import Run
from stages.run_directory import PREVIOUS, RunDirectory
from stages.stage import Stage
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
        self.run = run
        propose = Propose(run)
        extract = EXTRACTORS[run.settings.features.method](run, propose)
        svm, bbox = TrainSvm(run, extract), TrainBbox(run, extract)
        detect = Detect(run, svm, bbox)
        self.stages: list[Stage] = [propose, extract, svm, bbox, detect, Evaluate(run, detect)]
        self.directory = RunDirectory(run.out, run.digests)

    def prepare(self, target: str) -> None:
        """Raise whatever can be known to be wrong. The run directory is left as it is."""
        count_objects(self.run, self.run.train)
        count_objects(self.run, self.run.test)
        for stage in reversed(self._leading_to(target)):  # the quick refusals first
            stage.prepare()
        for stage in self.stages:
            stage.outputs()
        if warning := forecast(self._leading_to(target)):
            self.run.console.say(warning)
        self.run.digests.save()

    def bring_up_to_date(self, target: str) -> Iterator[Outcome]:
        self._retire_stale_outputs()
        for stage in self._leading_to(target):
            started = time.perf_counter()
            missing, total = stage.tally()
            if missing:
                if reasons := self._own_reasons(stage):
                    self.run.console.say(f"{stage.name}: {'; '.join(reasons)}")
                with one_core_each():
                    stage.compute()
            for output in stage.outputs():
                self.directory.publish(output)
            self.directory.remember(stage.name, stage.sources)
            report, seconds = stage.report(), time.perf_counter() - started
            yield Outcome(stage.name, missing, total - missing, seconds, report)
        self.run.digests.save()

    def status(self) -> list[Status]:
        statuses: dict[str, Status] = {}
        for stage in self.stages:
            missing, total = stage.tally()
            absent = [o.name for o in stage.outputs() if not self.directory.describes(o)]
            waiting = [need.name for need in stage.needs if not statuses[need.name].fresh]
            reasons = []
            if missing or absent:
                reasons = self._own_reasons(stage)
                if waiting:
                    reasons.append(f"after {' and '.join(waiting)}")
                elif not missing:
                    reasons.append(f"{' and '.join(absent)} must be written from the cache")
                elif not reasons:
                    has_run = stage.name in self.directory.sources
                    reasons.append(
                        "its inputs or cached files changed" if has_run else "not run yet"
                    )
            statuses[stage.name] = Status(stage.name, not reasons, total - missing, total, reasons)
        return list(statuses.values())

    def _own_reasons(self, stage: Stage) -> list[str]:
        then = self.directory.sources.get(stage.name)
        return describe_changes(then, stage.sources) if then else []

    def _leading_to(self, target: str) -> list[Stage]:
        wanted = {target}
        for stage in reversed(self.stages):
            if stage.name in wanted:
                wanted.update(need.name for need in stage.needs)
        return [stage for stage in self.stages if stage.name in wanted]

    def _retire_stale_outputs(self) -> None:
        outputs = [output for stage in self.stages for output in stage.outputs()]
        stale = [output.name for output in outputs if not self.directory.describes(output)]
        if present := [name for name in stale if (self.run.out / name).exists()]:
            for name in present:
                self.directory.retire(name)
            self.run.console.say(f"Out of date, so moved to {PREVIOUS}/: {', '.join(present)}.")
