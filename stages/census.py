"""Reading every label once, before anything long runs: the classes, and any faults."""

from collections import Counter

from rcnn.dataset.sample import Sample
from rcnn.errors import RcnnError
from stages.cache import Shelf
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
