"""What every stage tells the pipeline about itself."""

import threading
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, ClassVar

from rcnn.dataset.sample import Sample
from stages.cache import Shelf, Slot
from stages.files import fingerprint
from stages.run import Run
from stages.run_directory import Output
from stages.trials import FEW, Cost


class Stage:
    name: str
    version: ClassVar[int]
    """Raise it whenever the same inputs start to give another result."""

    def __init__(self, run: Run, *needs: "Stage") -> None:
        self.run, self.needs = run, needs
        self.shelves: set[Shelf] = set()

    def settings(self) -> dict[str, Any]:
        """Those that this stage reads, by their full names."""
        raise NotImplementedError

    def files(self) -> dict[str, str]:
        """Digests of the user's files and lists that it reads itself, by a name to show them."""
        raise NotImplementedError

    def given_files(self) -> dict[str, str]:
        """Those among them that a setting names."""
        return {}

    def prepare(self) -> None:
        """Refuse bad input now, before anything long has run or anything old has moved."""

    def cost_left(self) -> Cost:
        """A forecast from a brief trial, by the stages that can take long."""
        return Cost()

    def tally(self) -> tuple[int, int]:
        """How many of its units are yet to be computed, and how many there are."""
        raise NotImplementedError

    def compute(self) -> None:
        """But for a `PerImageStage`, whose `worker` an executor runs."""
        raise NotImplementedError

    def release(self) -> None:
        """Let go of what only computing needed."""

    def report(self) -> Any:
        """Figures for the user, once it is up to date."""

    def outputs(self) -> list[Output]:
        return []

    @cached_property
    def sources(self) -> dict[str, Any]:
        return {"version": self.version, "settings": self.settings(), "files": self.files()}

    @cached_property
    def lineage(self) -> str:
        """A hash of its sources and those of all the stages before it."""
        return fingerprint(self.sources, [need.lineage for need in self.needs])

    @cached_property
    def method(self) -> str:
        """A hash of how it and the stages before it work, whichever images they are given."""
        before = [need.method for need in self.needs]
        return fingerprint(self.version, self.settings(), [*self.given_files().values()], before)

    @cached_property
    def about_training(self) -> str:
        """A hash of all that its trained result depends on."""
        data = self.run.data
        return fingerprint(self.method, self.training_files(), data.image_files(data.train))

    def training_files(self) -> dict[str, str]:
        return self.training_list() | self.run.data.label_files(self.run.data.train)

    def training_list(self) -> dict[str, str]:
        return {"the training list": listing(self.run.data.train)}

    def section(self, name: str, *but: str) -> dict[str, Any]:
        values = getattr(self.run.settings, name)
        return {f"{name}.{key}": value for key, value in values if key not in but}

    def shelf(self, kind: str, suffix: str, settings: Any) -> Shelf:
        self.shelves.add(shelf := self.run.cache.shelf(kind, suffix, self.version, settings))
        return shelf

    def with_earlier(self) -> "list[Stage]":
        """All that it needs, in an order to run them, and then itself."""
        earlier = (stage for need in self.needs for stage in need.with_earlier())
        return list(dict.fromkeys([*earlier, self]))


class SingleStage(Stage):
    """It has one result, in a few files that are made together."""

    def slots(self) -> Sequence[Slot]:
        raise NotImplementedError

    def tally(self) -> tuple[int, int]:
        return int(not all(slot.digest for slot in self.slots())), 1

    def made_from(self) -> str:
        return fingerprint([slot.digest for slot in self.slots()])


class PerImageStage(Stage):
    """Its results are cached image by image."""

    def samples(self) -> list[Sample]:
        return self.run.data.samples

    def find_slots(self, sample: Sample) -> list[Slot]:
        raise NotImplementedError

    def slots(self, sample: Sample) -> list[Slot]:
        """`find_slots`, remembered once their inputs exist."""
        if sample not in self._settled:
            slots = self.find_slots(sample)
            if not all(slot.key for slot in slots):
                return slots
            self._settled[sample] = slots
        return self._settled[sample]

    @cached_property
    def _settled(self) -> dict[Sample, list[Slot]]:
        return {}

    def worker(self) -> Callable[[Sample], None]:
        """Load what all images share, and return the function that fills an image's slots."""
        raise NotImplementedError

    def prepare_workers(self) -> None:
        """Make, once and for all the workers, whatever they need to find in the cache."""

    def runs_a_network(self) -> bool:
        return False

    def threads(self) -> int:
        return self.run.hardware.workers

    def cost_of(self, samples: list[Sample]) -> Cost:
        return Cost()

    def cost_left(self) -> Cost:
        samples, numbers = self.samples(), self.missing_numbers()
        return self.cost_of([samples[n] for n in numbers]) if len(numbers) > FEW else Cost()

    def tally(self) -> tuple[int, int]:
        return len(self.missing_numbers()), sum(map(self.run.is_own, self.samples()))

    def missing_numbers(self) -> list[int]:
        """Places in `samples`."""
        return [
            number
            for number, sample in enumerate(self.samples())
            if self.run.is_own(sample) and not all(slot.digest for slot in self.slots(sample))
        ]


class JointDigest:
    """One hash of several items' inputs, which is None until they have all been made."""

    def __init__(self, items: list[Any], inputs: Callable[[Any], list[str | None]]) -> None:
        self._items, self._inputs = items, inputs
        self._known: list[list[str | None]] = []  # up to the first item that lacks one
        self._digest: str | None = None
        self._lock = threading.Lock()

    def __call__(self) -> str | None:
        with self._lock:
            while len(self._known) < len(self._items):
                if None in (made := self._inputs(self._items[len(self._known)])):
                    return None
                self._known.append(made)
            self._digest = self._digest or fingerprint(self._known)
            return self._digest


def once_made(find_slots: Callable[[], list[Slot]]) -> Callable[[], str | None]:
    """A `JointDigest` of a few slots' contents."""
    return JointDigest([find_slots], lambda find: [slot.digest for slot in find()])


def listing(samples: list[Sample]) -> str:
    """A digest of which images a split holds, in what order."""
    return fingerprint([sample.id for sample in samples])
