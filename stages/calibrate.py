"""The first step of `detect`: detecting on training images with SVMs that never saw them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rcnn.parallel import thread_map
from stages.train_svm import TrainSvm

if TYPE_CHECKING:
    from rcnn.dataset.labels import Labels
    from rcnn.detection import Candidates, Sigmoids

MAX_IMAGES = 600  # plenty for two numbers a class


def fit_sigmoids(svm: TrainSvm, weight_files: list[str]) -> Sigmoids:
    import numpy as np

    from rcnn.calibration import calibrate
    from rcnn.detection import find_candidates
    from rcnn.model import load_heads

    run = svm.run
    folds = range(run.settings.svm.folds)
    heads = [load_heads(svm.classes, *weight_files, svms=f"fold{fold}") for fold in folds]
    chosen = np.random.default_rng(0).permutation(len(run.data.train))[:MAX_IMAGES].tolist()

    with run.console.progress("calibrate", len(chosen)) as advance:

        def held_out(number: int) -> tuple[Candidates, Labels]:
            sample = run.data.train[number]
            with svm.extract.open_regions(sample) as regions:
                found = find_candidates(*regions, heads[number % len(folds)], run.settings)
            advance()
            return found, run.data.labels(sample)

        return calibrate(thread_map(held_out, chosen, run.hardware.workers), svm.classes)
