"""Refusals that several commands share."""

from pathlib import Path

from rcnn.dataset import Dataset
from rcnn.errors import RcnnError
from stages.run import Run

VOC_FOLDERS = "Annotations", "JPEGImages"


def insist_detects(run: Run, command: str) -> None:
    if run.settings.segment.enabled:
        raise RcnnError(
            f"`rcnn {command}` is for detectors, and this run segments. To try a setting, use "
            "`rcnn segment --set KEY=VALUE`, which reruns only what that changes."
        )


def keep_out_of(datasets: list[Dataset], **folders: Path) -> None:
    """Refuse any of the options' `folders` that lies inside a dataset."""
    for dataset in datasets:
        root = dataset.root.resolve()
        if inside := [
            f"--{o}" for o, path in folders.items() if path.resolve().is_relative_to(root)
        ]:
            raise RcnnError(
                f"rcnn never writes inside the dataset {dataset.root}. "
                f"Choose another {' and '.join(inside)}."
            )


def keep_from_photos(option: str, folder: Path, sources: set[Path]) -> None:
    """The same where only the photos' folders are known."""
    shared = {folder, *folder.parents} & {up for each in sources for up in (each, each.parent)}
    in_dataset = any((each / "Annotations").is_dir() for each in shared)
    in_voc = any(all((up / n).is_dir() for n in VOC_FOLDERS) for up in (folder, *folder.parents))
    if folder in sources or in_dataset or in_voc or any(folder.glob("*.xml")):
        raise RcnnError(f"{folder} is among photos or their labels. Choose another --{option}.")
