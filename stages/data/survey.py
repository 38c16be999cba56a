"""The facts of each image and its labels, remembered by content so that each is inspected once."""

import json
import time
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from rcnn.data.facts import Facts
from rcnn.data.limits import MAX_LABEL_BYTES
from rcnn.data.sample import Sample
from rcnn.errors import RcnnError
from rcnn.runtime.parallel import thread_map
from stages.cache.files import fingerprint, read_json_or_empty
from stages.cache.store import Cache
from stages.console import Console
from stages.data.thumbnails import Thumbnails

VERSION = 3
SAVE_SECONDS = 30


class Inspected(NamedTuple):
    """The digests and facts of an image that passed inspection."""

    image_digest: str
    annotation_digest: str
    facts: Facts


class Survey:
    """Inspects images and their labels. `place` identifies the datasets' memo in the cache."""

    def __init__(self, cache: Cache, place: object, console: Console, workers: int) -> None:
        self.cache, self._console, self.workers = cache, console, workers
        self._memo_name = f"surveys/{fingerprint(VERSION, place)}.json"
        self._memo = read_json_or_empty(cache.folder / self._memo_name)
        self._thumbnails = Thumbnails(cache, place, workers)
        self.valid: dict[Sample, Inspected] = {}
        self.faults: dict[Sample, list[str]] = {}

    def take(self, samples: list[Sample]) -> None:
        """Sort exactly these images into `valid` and `faults`, inspecting any that are new."""
        self.valid, self.faults, memo, unknown = {}, {}, self._memo, []
        for sample in self._saving(samples, {}):
            try:
                digests = self._digests(sample)
            except RcnnError as error:
                self.faults[sample] = [str(error)]
                continue
            if known := memo.get("".join(digests)):
                self.valid[sample] = Inspected(*digests, Facts(*known))
            else:
                unknown.append((sample, digests))
        if not unknown:
            return

        from rcnn.data.inspection import inspect

        found = thread_map(inspect, (sample for sample, _ in unknown), self.workers)
        with self._console.progress("check", len(unknown)) as advance:
            for (sample, digests), result in zip(self._saving(unknown, memo), found, strict=True):
                if isinstance(result, list):
                    self.faults[sample] = result
                else:
                    facts, thumbnail = result
                    self.valid[sample] = Inspected(*digests, facts)
                    memo["".join(digests)] = facts
                    self._thumbnails.add(digests[0], thumbnail.tobytes())
                advance()

    def near_duplicates(self, samples: list[Sample]) -> list[list[Sample]]:
        """Return the groups of two or more near-duplicates among the valid ones of `samples`."""
        copies = defaultdict(list)
        for sample in filter(self.valid.__contains__, samples):
            copies[self.valid[sample].image_digest].append(sample)
        paths = {digest: str(each[0].image_path) for digest, each in copies.items()}
        groups = [
            [sample for digest in group for sample in copies.pop(digest)]
            for group in self._thumbnails.groups(paths)
        ]
        return groups + [each for each in copies.values() if len(each) > 1]

    def reject(self, sample: Sample, fault: str) -> None:
        """Mark an image as faulty, although it passed inspection."""
        del self.valid[sample]
        self.faults[sample] = [fault]

    def raise_if_changed(self, sample: Sample) -> None:
        """Raise if the image or its annotation has changed since it was inspected.

        Results from the new content would otherwise be cached under the key of the old.
        """
        if self._digests(sample) != self.valid[sample][:2]:
            raise RcnnError(
                f"{sample.image_path} or its annotation changed during the run. "
                "Run the command again; finished work is kept."
            )

    def _digests(self, sample: Sample) -> tuple[str, str]:
        of, image = self.cache.digests.of, sample.image_path
        own = "".join(of(path, MAX_LABEL_BYTES) for path in sample.own_files)
        return of(image) if image else "", own + sample.digest

    def _saving[Item](self, items: list[Item], memo: dict[str, Any]) -> Iterator[Item]:
        """Yield the items, and save the digests and the memo now and then and at the end."""
        saved_at, entries = time.monotonic(), len(memo)
        for number, item in enumerate(items, 1):
            yield item
            if number == len(items) or time.monotonic() - saved_at > SAVE_SECONDS:
                self.cache.digests.save()
                if len(memo) > entries:
                    self._thumbnails.save()
                    self.cache.write_memo(self._memo_name, json.dumps(memo))
                saved_at = time.monotonic()
