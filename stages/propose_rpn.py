"""`propose` by a region proposal network: this run's own, or that of a finished model."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rcnn.dataset.sample import Sample
from rcnn.errors import RcnnError
from rcnn.model_folder import BACKBONE, FILES, TRAINED_ON, find_model
from stages.extract_maps import maps_shelf
from stages.propose import Propose
from stages.run import Run
from stages.train import Train
from stages.trials import Cost

if TYPE_CHECKING:
    from rcnn.arrays import Boxes


class ProposeByNetwork(Propose):
    _find: Callable[[Sample], Boxes] | None = None

    def finder(self) -> Callable[[Sample], Boxes]:
        raise NotImplementedError

    def find(self, sample: Sample) -> Boxes:
        self._find = self._find or self.finder()
        return self._find(sample)

    def runs_a_network(self) -> bool:
        return True

    def worker(self) -> Callable[[Sample], None]:
        self._find = self._find or self.finder()  # before any thread starts
        return super().worker()

    def release(self) -> None:
        self._find = None


class ProposeByOwnRpn(ProposeByNetwork):
    def __init__(self, run: Run, train: Train, name: str = "propose") -> None:
        """Under another `name` it lies between two alternating steps, and serves training alone."""
        super().__init__(run, train)
        self.train, self.name, self._for_training = train, name, name != "propose"

    def samples(self) -> list[Sample]:
        return self.run.data.train if self._for_training else self.run.data.samples

    @property
    def top(self) -> int:
        return self.run.settings.rpn.train_top if self._for_training else super().top

    @property
    def _candidates(self) -> int:
        rpn = self.run.settings.rpn
        return rpn.train_candidates if self._for_training else rpn.candidates

    def settings(self) -> dict[str, Any]:
        key = "rpn.train_candidates" if self._for_training else "rpn.candidates"
        rpn = self.run.settings.rpn
        return {key: self._candidates, "rpn.nms": rpn.nms, "rpn.min_side": rpn.min_side}

    def inputs(self, sample: Sample) -> list[str | None]:
        # The layers' key stands for the anchors, which are not among their tensors.
        layers = self.train.slots().layers
        return [self.train.maps.digest(sample), layers.digest, layers.shelf.folder.name]

    def cost_of(self, samples: list[Sample]) -> Cost:
        return Cost()

    def finder(self) -> Callable[[Sample], Boxes]:
        from rcnn.fast.inference import FastLayers

        read = self.train.maps.reader()
        layers = FastLayers(self.train.load(), self.run.settings, self.run.hardware)
        return lambda sample: layers.propose(read(sample), self._candidates)

    def release(self) -> None:
        super().release()
        self.train.backbone.release()


class ProposeByModel(ProposeByNetwork):
    def settings(self) -> dict[str, Any]:
        return {"propose.method": "rpn"}

    def given_files(self) -> dict[str, str]:
        return self._digests

    def inputs(self, sample: Sample) -> list[str | None]:
        return [*super().inputs(sample), *self._digests.values()]

    def trained_on(self) -> set[str]:
        return set((self.folder / TRAINED_ON).read_text().split())

    def finder(self) -> Callable[[Sample], Boxes]:
        from rcnn.detector import Detector
        from rcnn.model import load_model
        from stages.feature_files import read_maps

        run, detector = self.run, Detector(load_model(self.folder), self.run.hardware)
        shelf = maps_shelf(run.cache, detector.settings)
        weights = run.cache.digests.of(self.folder / BACKBONE)

        def find(sample: Sample) -> Boxes:
            maps = shelf.slot(weights, run.data.image_digests[sample])
            if maps.digest:  # from the run that trained it, which spares the backbone
                return detector.propose_from_maps(read_maps(maps.path))
            return detector.propose(run.data.read(sample))

        return find

    @cached_property
    def folder(self) -> Path:
        path = Path(self.run.settings.propose.file)
        if path.resolve().is_relative_to(self.run.out.resolve()):
            raise RcnnError(
                f"This run would replace the model in {path}, which propose.file names. "
                "Choose another --out, or copy that model elsewhere."
            )
        if not ((folder := find_model(path)) / TRAINED_ON).is_file():
            raise RcnnError(
                f"The model in {folder} has no RPN of its own. "
                "Set propose.file to one that the faster recipe trained."
            )
        return folder

    @cached_property
    def _digests(self) -> dict[str, str]:
        of = self.run.cache.digests.of
        return {f"propose.file's {name}": of(self.folder / name) for name in FILES}
