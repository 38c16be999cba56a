"""`propose` from the original R-CNN's `.mat` files."""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from rcnn.dataset.sample import Sample
from rcnn.errors import RcnnError
from stages.files import fingerprint
from stages.propose import Propose
from stages.stage import listing

if TYPE_CHECKING:
    from rcnn.arrays import Boxes


class ProposeFromMat(Propose):
    def given_files(self) -> dict[str, str]:
        return {path.name: self.run.cache.digests.of(path) for path in self._mat_files}

    def inputs(self, sample: Sample) -> list[str | None]:
        return [*super().inputs(sample), sample.id, self._source]

    def prepare(self) -> None:
        if self.tally()[0]:
            data = self.run.data
            missing = [s.id for s in (*data.complete, *data.test) if s.id not in self._imported]
            if missing:
                raise RcnnError(
                    f"{self.run.settings.propose.file} has no proposals for {len(missing)} images, "
                    f"such as {missing[0]!r}. Name a folder with the .mat files of both splits."
                )

    def find(self, sample: Sample) -> Boxes:
        from rcnn.boxes import clip, sides

        boxes = clip(self._imported[sample.id], self.run.data.read(sample).shape)
        return boxes[sides(boxes).min(1) > 0]

    @cached_property
    def _source(self) -> str:
        # A .mat file may pair boxes with images by their place in a split.
        data = self.run.data
        return fingerprint(self.given_files(), listing(data.train), listing(data.test))

    @cached_property
    def _mat_files(self) -> list[Path]:
        path = Path(self.run.settings.propose.file)
        if files := sorted(path.glob("[!.]*.mat")) if path.is_dir() else [path]:
            return files
        raise RcnnError(f"There is no .mat file in {path}. Correct propose.file.")

    @cached_property
    def _imported(self) -> dict[str, Boxes]:
        from rcnn.proposals.matlab import read_mat

        dataset = self.run.datasets[0]

        def ids_of(split: str) -> list[str]:
            with suppress(RcnnError):  # the file's name ends with no split's
                return [sample.id for sample in dataset.splits.get(split)]
            return []

        return {i: boxes for path in self._mat_files for i, boxes in read_mat(path, ids_of).items()}
