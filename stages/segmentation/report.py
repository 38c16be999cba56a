"""`report` for segmentation."""

from __future__ import annotations

from rcnn.dataset.sample import Sample
from stages.report import Report
from stages.segmentation.evaluate import EvaluateSegments


class ReportSegments(Report):
    evaluate: EvaluateSegments

    def page(self) -> str:
        from rcnn.report.segments import Shown, page

        run, segment, truth = self.run, self.evaluate.segment, self.evaluate.truth
        scored = set(truth.scored)

        def read(sample: Sample) -> Shown:
            classes = truth.read(sample).classes if sample in scored else None
            return Shown(segment.label_map(sample), classes)

        figures = self.evaluate.report(), segment.train.report(), segment.regions.propose.report()
        count = run.settings.report.pictures
        return page(
            self.heading(),
            truth.classes,
            *figures,
            read,
            run.data.read,
            count,
            run.hardware.workers,
        )
