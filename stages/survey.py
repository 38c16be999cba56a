"""The facts of each image and its labels, remembered by content so that each is inspected once."""

import json
import time
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeVar

from rcnn.dataset.facts import Facts
from rcnn.dataset.sample import Sample
from rcnn.errors import RcnnError
from rcnn.limits import MAX_XML_BYTES
from rcnn.parallel import thread_map
from stages.cache import Cache
from stages.console import Console
from stages.files import fingerprint, read_notes

Item = TypeVar("Item")

VERSION = 1
SAVE_SECONDS = 30


class Surveyed(NamedTuple):
    image_digest: str
    annotation_digest: str
    facts: Facts


class Survey:
    def __init__(self, cache: Cache, place: object, console: Console, workers: int) -> None:
        self._cache, self._console, self._workers = cache, console, workers
        self._memo_name = f"surveys/{fingerprint(VERSION, place)}.json"
        self.sound: dict[Sample, Surveyed] = {}
        self.faults: dict[Sample, list[str]] = {}

    def take(self, samples: list[Sample]) -> None:
        memo, unknown = read_notes(self._cache.folder / self._memo_name), []
        for sample in self._saving(samples, {}):
            try:
                digests = self._digests(sample)
            except RcnnError as error:
                self.faults[sample] = [str(error)]
                continue
            if known := memo.get("".join(digests)):
                self.sound[sample] = Surveyed(*digests, Facts(*known))
            else:
                unknown.append((sample, digests))
        if not unknown:
            return

        from rcnn.dataset.inspection import inspect

        found = thread_map(inspect, (sample for sample, _ in unknown), self._workers)
        with self._console.progress("check", len(unknown)) as advance:
            for (sample, digests), facts in zip(self._saving(unknown, memo), found, strict=True):
                if isinstance(facts, Facts):
                    self.sound[sample] = Surveyed(*digests, facts)
                    memo["".join(digests)] = facts
                else:
                    self.faults[sample] = facts
                advance()

    def reject(self, sample: Sample, fault: str) -> None:
        del self.sound[sample]
        self.faults[sample] = [fault]

    def insist_unchanged(self, sample: Sample) -> None:
        """Or what was just read would be cached under the key of the old content."""
        if self._digests(sample) != self.sound[sample][:2]:
            raise RcnnError(
                f"{sample.image_path} or its annotation changed during the run. "
                "Run the command again; finished work is kept."
            )

    def _digests(self, sample: Sample) -> tuple[str, str]:
        of, image, annotation = self._cache.digests.of, sample.image_path, sample.annotation_path
        return of(image) if image else "", of(annotation, MAX_XML_BYTES) if annotation else ""

    def _saving(self, items: list[Item], memo: dict[str, Any]) -> Iterator[Item]:
        """`items`, saving what has been learnt now and then, and at the end."""
        saved_at, entries = time.monotonic(), len(memo)
        for number, item in enumerate(items, 1):
            yield item
            if number == len(items) or time.monotonic() - saved_at > SAVE_SECONDS:
                self._cache.digests.save()
                if len(memo) > entries:
                    self._cache.write_memo(self._memo_name, json.dumps(memo))
                saved_at = time.monotonic()
