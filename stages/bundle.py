"""A result that takes several cache files, which are published as one."""

from collections.abc import Callable, Sequence
from pathlib import Path

from stages.cache import Shelf, Slot
from stages.files import file_digest, scratch_file


class Bundle:
    """The first file leads. The others' keys include its digest, and it is written last.

    So a reader finds all the files of one attempt or none, even where two runs with different
    rounding have trained the same thing at once.
    """

    def __init__(self, shelves: Sequence[Shelf], *inputs: str | None) -> None:
        self._lead, self._others, self._inputs = shelves[0].slot(*inputs), shelves[1:], inputs

    def slots(self) -> list[Slot]:
        """They are all filled, or all empty."""
        others = self._companions(self._lead.digest)
        if self._lead.digest and not all(slot.digest for slot in others):
            self._lead.forget()
            others = self._companions(None)
        return [self._lead, *others]

    def write(self, lead: Callable[[Path], object], *others: Callable[[Path], object]) -> None:
        """Have each function write its file, unless another run has finished meanwhile."""
        for shelf in (self._lead.shelf, *self._others):
            shelf.list_afresh()
        if self._lead.digest and all(slot.digest for slot in self._companions(self._lead.digest)):
            return
        self._lead.discard()
        with scratch_file(self._lead.shelf.folder) as scratch:
            lead(scratch)
            for slot, write in zip(self._companions(file_digest(scratch)), others, strict=True):
                with slot.writing() as path:
                    write(path)
            with self._lead.writing() as path:
                scratch.rename(path)

    def _companions(self, lead_digest: str | None) -> list[Slot]:
        return [shelf.slot(*self._inputs, lead_digest) for shelf in self._others]
