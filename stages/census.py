"""Reading every label once, before anything long runs: classes, sizes and any faults."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

from rcnn.dataset.sample import Sample
from rcnn.errors import RcnnError
from stages.cache import Shelf

if TYPE_CHECKING:
    from stages.run import Run

VERSION = 1


def count_objects(run: Run, samples: list[Sample]) -> dict[str, int]:
    """Objects by class name, in the order of the names."""
    shelf = Shelf(run.cache, "census", ".json", VERSION)
    slot = shelf.slot(*(run.label_digests[sample] for sample in samples))
    if not slot.digest:
        counts: Counter[str] = Counter()
        faults = []
        for sample in samples:
            try:
                counts.update(sample.names)
            except RcnnError as error:
                faults.append(str(error))
        if faults:
            raise RcnnError("\n".join(faults))
        slot.write_json(dict(sorted(counts.items())))
    return slot.read_json()


def choose_detail(run: Run) -> int:
    """What `images.detail=auto` comes to."""
    files = run.image_files(run.train) | run.label_files(run.train)
    slot = Shelf(run.cache, "detail", ".json", VERSION).slot(*files.values())
    if not slot.digest:
        from rcnn.dataset.detail import needed_detail

        count_objects(run, run.train)  # names every faulty annotation, not just the first
        slot.write_json(needed_detail(run.train))
    detail, name, share = slot.read_json()
    if detail > 1:
        run.console.say(f"Using images.detail={detail}: a {name!r} spans {share:.1%} of an image.")
    return detail
