"""A run's segmentation masks: their classes, their digests, and reading them."""

from __future__ import annotations

from collections import Counter
from functools import cached_property
from typing import TYPE_CHECKING

from rcnn.dataset.masks import VOID, Legend, MaskFiles
from rcnn.dataset.sample import Sample
from rcnn.errors import RcnnError
from rcnn.parallel import thread_map
from stages.files import fingerprint
from stages.run import Run
from stages.selection import masks_of

if TYPE_CHECKING:
    from rcnn.arrays import Array
    from rcnn.segmentation.overlaps import Truth


class MaskTruth:
    def __init__(self, run: Run) -> None:
        self.run = run
        files = ((sample, masks_of(run.datasets, sample)) for sample in run.data.samples)
        self._files = {sample: each for sample, each in files if each.classes_of(sample)}
        self.scored = [sample for sample in run.data.test if sample in self._files]

    @cached_property
    def classes(self) -> list[str]:
        """Of the labels from 1. Those of the first dataset keep their numbers."""
        first, *others = (self._names(dataset.masks) for dataset in self.run.datasets)
        names = first + sorted({name for each in others for name in each} - set(first))
        if len(names) >= VOID:
            raise RcnnError(f"A mask holds {VOID - 1} classes at most. Merge some by data.rename.")
        return names

    @property
    def labels(self) -> int:
        return len(self.classes) + 1

    def digest(self, sample: Sample) -> str:
        return self._digests[sample]

    def files(self, samples: list[Sample]) -> dict[str, str]:
        return {f"the masks of {s.id}": self.digest(s) for s in samples if s in self._files}

    def read(self, sample: Sample) -> Truth:
        """Without a mask of the objects, each class counts as one."""
        from rcnn.segmentation.overlaps import Truth

        files = self._files[sample]
        path, objects_path = str(files.classes_of(sample)), files.objects_of(sample)
        values = self._sized(sample, path, self._legends[files].colours)
        if (most := values.max(where=values != VOID, initial=0)) > len(self._names(files)):
            raise RcnnError(
                f"{path} has the value {most}, which is no class's. {self._remedy(files)}"
            )
        classes = self._numbering[files][values]
        truth = Truth(classes, self._sized(sample, objects_path, []) if objects_path else classes)
        if self._digest_now(sample) != self.digest(sample):
            raise RcnnError(f"{path} changed during the run. Run the command again.")
        return truth

    def pixel_counts(self, samples: list[Sample]) -> Array:
        """By label. It refuses every faulty mask, and a guess at the names that the boxes belie."""
        import numpy as np

        def count(sample: Sample) -> Array | str:
            try:
                return np.bincount(self.read(sample).classes.ravel(), minlength=256)[: self.labels]
            except RcnnError as error:
                return str(error)

        found = list(thread_map(count, samples, self.run.hardware.workers))
        if faults := [each for each in found if isinstance(each, str)]:
            raise RcnnError("\n".join(faults))
        counts, votes = np.array(found).reshape(-1, self.labels), Counter[str]()
        for sample, present in zip(samples, counts[:, 1:], strict=True):
            if self._files[sample].stated or not sample.annotation_path:
                continue
            for name in (self.classes[k] for k in np.flatnonzero(present)):
                votes[name] += 1 if name in self.run.data.facts(sample).names else -1
        if doubtful := sorted(name for name in votes if votes[name] < -1):
            raise RcnnError(
                f"Most images whose masks show {doubtful[0]!r} have no box of that name, so the "
                f"values seem to mean other classes. {self._remedy(self.run.datasets[0].masks)}"
            )
        return counts.sum(0)

    @staticmethod
    def _remedy(files: MaskFiles) -> str:
        return f"Name the values from 1, a line each, in {files.root / 'class_names.txt'}."

    def _sized(self, sample: Sample, path: str, colours: list[tuple[int, ...]]) -> Array:
        from rcnn.images import read_header
        from rcnn.segmentation.label_maps import read_label_map

        header, values = read_header(str(sample.image_path)), read_label_map(path, colours)
        height, width = (
            header.stored_hw if self.run.data.facts(sample).as_stored else header.upright_hw
        )
        if values.shape != (height, width):
            raise RcnnError(
                f"{path} has {values.shape[1]}×{values.shape[0]} pixels, but its image has "
                f"{width}×{height}. Export it at the image's size."
            )
        return values

    def _names(self, files: MaskFiles) -> list[str]:
        return [self.run.data.renamed.get(name, name) for name in self._legends[files].names]

    @cached_property
    def _legends(self) -> dict[MaskFiles, Legend]:
        return {d.masks: d.masks.legend(self.run.data.written_names) for d in self.run.datasets}

    @cached_property
    def _numbering(self) -> dict[MaskFiles, Array]:
        """From a file's values to the run's labels."""
        import numpy as np

        tables = {files: np.full(256, VOID, np.uint8) for files in self._legends}
        for files, table in tables.items():
            labels = [0, *(self.classes.index(name) + 1 for name in self._names(files))]
            table[: len(labels)] = labels
        return tables

    @cached_property
    def _digests(self) -> dict[Sample, str]:
        return {sample: self._digest_now(sample) for sample in self._files}

    def _digest_now(self, sample: Sample) -> str:
        files, of = self._files[sample], self.run.cache.digests.of
        paths = files.classes_of(sample), files.objects_of(sample)
        meaning = self.classes, self._names(files), self._legends[files].colours
        return fingerprint([path and of(path) for path in paths], meaning)
