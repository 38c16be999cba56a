"""`check`, the start of every command: the run's images, inspected, with their classes settled."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from rcnn.data.classes import class_renaming
from rcnn.data.coco_ids import CocoIds
from rcnn.data.dataset import Dataset
from rcnn.data.facts import AS_STORED, Facts
from rcnn.data.ilsvrc_devkit import WORDNET_ID
from rcnn.data.sample import Sample
from rcnn.data.seeded_split import scenes
from rcnn.errors import RcnnError
from rcnn.settings import Data
from stages.cache.files import fingerprint
from stages.data.held_out import choose_held_out
from stages.data.partly_labelled import up_to_each_class
from stages.data.selection import Selection
from stages.data.survey import Survey

if TYPE_CHECKING:
    from rcnn.arrays import Pixels
    from rcnn.data.labels import Labels, Objects


class CheckedData:
    """The images that a run trains and scores on, after inspection and renaming of classes.

    `problems` lists whatever stops the run. `partial` maps each partly labelled training image to
    the indices of the objects that it gives as positives. `complete` lists the other training
    images, which give negatives too.
    """

    def __init__(
        self,
        datasets: list[Dataset],
        selection: Selection,
        survey: Survey,
        settings: Data,
        problems: Iterable[str],
    ) -> None:
        self.datasets, self.selection, self.survey = datasets, selection, survey
        self.settings, self.cache = settings, survey.cache
        self.problems = [*problems, *([] if settings.skip_bad else self.faults)]
        self.written_names, self.renamed = set[str](), dict[str, str]()
        unlisted = self._settle_names(settings)
        self.train, self.test = self._valid(selection.train), self._valid(selection.test)
        self.partial: dict[Sample, list[int]] = {}
        self._add_partly_labelled(settings.partly_per_class, unlisted)
        self.train_numbers = {sample: number for number, sample in enumerate(self.train)}
        self.complete_numbers = [n for s, n in self.train_numbers.items() if s not in self.partial]
        self.complete = [self.train[number] for number in self.complete_numbers]
        self.copies_left_out = 0
        if datasets[0].splits.is_seeded and selection.test_split == "val":
            # rcnn drew this split itself, so it must keep the copies of a photo on one side.
            copies = set(self.seen_in_training()) - set(self.train)
            if others := [sample for sample in self.test if sample not in copies]:
                self.test, self.copies_left_out = others, len(copies)
        self.samples = list(dict.fromkeys(self.train + self.test))
        splits = (selection.train_split, self.complete), (selection.test_split, self.test)
        for name, members in splits:
            if not members and not self.problems:
                self.problems.append(f"The split {name!r} has no usable image. Add labelled ones.")
        if not self.problems and not any(any(self.facts(s).sizes) for s in self.train):
            self.problems.append(
                f"The split {selection.train_split!r} has no labelled objects of 2 pixels or more. "
                "Label some, with coordinates in pixels rather than from 0 to 1."
            )

    def _settle_names(self, settings: Data) -> set[str]:
        """Work out the final class names, and return the WordNet ids that no devkit lists.

        Without a devkit that lists classes, no id is returned.
        """
        written = {name for found in self.survey.valid.values() for name in found.facts.names}
        devkits = [dataset.devkit for dataset in self.datasets]
        readable = {wnid: name for devkit in devkits for wnid, name in devkit.names.items()}
        self.written_names, chosen = {readable.get(name, name) for name in written}, {}
        try:
            chosen = class_renaming(self.written_names, settings)
        except RcnnError as error:
            self.problems.append(str(error))
        self.renamed = chosen | {wnid: chosen.get(name, name) for wnid, name in readable.items()}
        listed = {wnid for devkit in devkits for wnid in devkit.class_numbers}
        return set(filter(WORDNET_ID.fullmatch, written - listed)) if listed else set()

    def _add_partly_labelled(self, per_class: int, unwanted: set[str]) -> None:
        """Add the partly labelled images to training. One with a blacklisted class counts too."""
        doubtful = {sample for sample in self.train if sample.blacklisted} - set(self.test)
        offered = self._valid(self.selection.partly_labelled)
        added = up_to_each_class(offered, self.facts, per_class, unwanted)
        self.partial = added | {s: [*range(len(self.facts(s).names))] for s in doubtful}
        self.train += added

    @property
    def faults(self) -> list[str]:
        """List the messages about faulty images."""
        return sorted({fault for faults in self.survey.faults.values() for fault in faults})

    @property
    def skipped(self) -> list[str]:
        """List the ids of the faulty images."""
        return sorted(sample.id for sample in self.survey.faults)

    def raise_for_problems(self) -> None:
        if self.problems:
            skippable = set(self.faults) & set(self.problems)
            hint = "\nOr leave the faulty images out with --skip-bad." if skippable else ""
            raise RcnnError("\n".join(self.problems) + hint)

    def facts(self, sample: Sample) -> Facts:
        """Return an image's facts, with the final class names and only the objects in use."""
        facts = self.survey.valid[sample].facts
        if sample in self.partial:
            facts = facts.of_objects(self.partial[sample])
        if not self.renamed:
            return facts
        return facts._replace(names=[self.renamed.get(name, name) for name in facts.names])

    @cached_property
    def classes(self) -> list[str]:
        """List the classes that the model learns, in the order of its outputs."""
        return self.names_in(self.train)

    def names_in(self, samples: Iterable[Sample]) -> list[str]:
        """List the classes that have an object in those images, sorted by name."""
        return sorted({name for sample in samples for name in self.facts(sample).names})

    def seen_in_training(self, elsewhere: Iterable[str] = ()) -> list[Sample]:
        """List the test images with the content of a training image, or a digest in `elsewhere`."""
        valid = self.survey.valid
        trained = {valid[sample].image_digest for sample in self.train}.union(elsewhere)
        return [sample for sample in self.test if valid[sample].image_digest in trained]

    @cached_property
    def near_duplicates(self) -> list[Sample]:
        """List the test images that have a near-duplicate among the training images."""
        trained, groups = set(self.train), self.survey.near_duplicates(self.samples)
        shared = {sample for group in groups if not trained.isdisjoint(group) for sample in group}
        return [sample for sample in self.test if sample in shared or sample in trained]

    @cached_property
    def held_out(self) -> set[Sample]:
        """The training images that calibrate a softmax. Their contents choose them at random."""
        groups = scenes(self.complete, self.survey.near_duplicates)
        groups.sort(key=lambda scene: min(self.image_digests[sample] for sample in scene))
        return set(choose_held_out(groups, lambda sample: self.facts(sample).names))

    @property
    def about_test(self) -> dict[str, Any]:
        """Return what metrics.json says about the test images."""
        return {
            "split": self.selection.test_split,
            "images": len(self.test),
            "skipped": self.skipped,
            "unlabelled": len(self.selection.unlabelled_test),
            "near_duplicates": len(self.near_duplicates),
        }

    def read(self, sample: Sample) -> Pixels:
        """Decode an image, and raise if its files have changed since they were checked."""
        try:
            return sample.read()
        finally:
            self.survey.raise_if_changed(sample)

    def labels(self, sample: Sample) -> Labels:
        """Read the labels in use, and raise if the files have changed since they were checked."""
        try:
            labels = sample.labels
            return labels.some(self.partial[sample]) if sample in self.partial else labels
        finally:
            self.survey.raise_if_changed(sample)

    def objects(self, sample: Sample, difficult: bool = True) -> Objects:
        """Return the objects to learn from, with or without the difficult ones."""
        labels = self.labels(sample).trainable()
        return labels.as_objects(self.classes, difficult, sample in self.partial)

    def numbering(self) -> tuple[dict[str, int], dict[str, int]]:
        """Return ILSVRC's numbers for the test images and for the classes."""
        renamed = self.settings.rename | self.renamed
        return self.datasets[0].numbering(self.selection.test_list, renamed)

    @cached_property
    def coco_ids(self) -> CocoIds:
        """The ids of the test images and of the classes in a COCO results file."""
        names = {*self.classes, *self.names_in(self.test)}
        return CocoIds.of(self.test_by_id, names, self.settings.rename | self.renamed)

    @cached_property
    def truth(self) -> dict[str, Labels]:
        """Read the test images' labels, by image id and in the order of `test_by_id`."""
        return {sample.id: self.labels(sample) for sample in self.test_by_id}

    @cached_property
    def test_by_id(self) -> list[Sample]:
        """Sort the test images by id, so that two lists of the same images are resampled alike."""
        return sorted(self.test, key=lambda sample: sample.id)

    @cached_property
    def image_digests(self) -> dict[Sample, str]:
        """Return a digest of each image as it is read. Labels can undo an EXIF orientation."""
        found = ((sample, self.survey.valid[sample]) for sample in self.samples)
        return {s: e.image_digest + AS_STORED * (AS_STORED in e.facts.repairs) for s, e in found}

    @cached_property
    def label_digests(self) -> dict[Sample, str]:
        """Return a digest of each image's objects, so that resaving a file changes nothing."""
        found = ((sample, self.facts(sample)) for sample in self.samples)
        return {s: fingerprint(facts.geometry, facts.names, *s.blacklisted) for s, facts in found}

    def name_of(self, path: str) -> str:
        """Return a file's path within its dataset, and the dataset's number if not the first."""
        for number, root in enumerate(self._roots):
            if path.startswith(root):
                return f"dataset {number + 1}: " * bool(number) + path.removeprefix(root)
        return path

    @cached_property
    def _roots(self) -> list[str]:
        return [f"{dataset.root}/" for dataset in self.datasets]

    def _valid(self, samples: Iterable[Sample]) -> list[Sample]:
        valid = [sample for sample in samples if sample in self.survey.valid]
        return [replace(s, renamed=self.renamed) for s in valid] if self.renamed else valid
