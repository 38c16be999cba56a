"""What `check` found, as plain values."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from rcnn.dataset.facts import median
from rcnn.dataset.files import normal
from rcnn.dataset.ilsvrc import WORDNET_ID
from rcnn.dataset.sample import Sample
from rcnn.settings import Data
from stages.changes import some_of
from stages.check import CheckedData

NAMED = 5


def report(data: CheckedData, settings: Data) -> dict[str, Any]:
    selection = data.selection
    return {
        "datasets": [
            {
                "root": str(dataset.root),
                "images": len(dataset.images),
                "annotations_in": _folders([s.annotation_path for s in dataset.images]),
                "images_in": _folders([s.image_path for s in dataset.images]),
                "splits_from": dataset.splits.source,
                "splits": {
                    name: sum(bool(s.annotation_path) for s in each) or len(each)
                    for name, each in dataset.splits.usual().items()
                },
            }
            for dataset in data.datasets
        ],
        "train": {"split": selection.train_split, "images": len(data.train)},
        "test": {"split": selection.test_split, "images": len(data.test)},
        "classes": _classes(data),
        "notes": notes(data, settings),
        "problems": data.problems,
    }


def notes(data: CheckedData, settings: Data) -> list[str]:
    """Every repair, counted, and whatever else a user should know before trusting a score."""
    selection, first = data.selection, data.datasets[0].splits
    facts = {sample: data.facts(sample) for sample in data.samples}
    counts = {name: each["train"] + each["test"] for name, each in _classes(data).items()}
    learnable = {n for s in data.train for n, size in zip(*_objects(data, s), strict=True) if size}
    unlisted = {s for dataset in data.datasets for s in dataset.unlabelled} - facts.keys()
    unlisted -= {s for dataset in data.datasets for s in dataset.splits.usual().get("test", [])}
    reserved = (s for dataset in data.datasets[1:] for s in dataset.splits.usual().get("test", []))
    placed = {*selection.samples, *reserved}
    unused = [s.id for dataset in data.datasets for s in dataset.images if s not in placed]
    if selection.without_masks is not None:  # few images have them, and boxes are not learnt
        unused, counts = [], {}
    partial_objects = sum(map(len, data.partial.values()))
    doubtful = [sample.id for sample, each in facts.items() if each.turn_in_doubt]

    totals = {
        "Boxes clipped to their image": sum(each.clipped for each in facts.values()),
        "Stray clicks, never trained on": sum(each.sizes.count(0) for each in facts.values()),
        "Images without XML, left out (data.background=true uses them)": len(unlisted),
        "Images labelled without their EXIF turn": sum(each.as_stored for each in facts.values()),
        "Images on both sides of per-class lists, kept for training": first.moved_to_train,
        "Images without a mask, left out": selection.without_masks,
        f"Partly labelled images, which give {partial_objects:,} positives": len(data.partial),
        "Test images where a class is blacklisted": sum(bool(s.blacklisted) for s in data.test),
        "Copies of training images, left out of val": data.copies_left_out,
    }
    lists = {
        "Annotated images in neither split, left out (list them to use them)": unused,
        "Images paired by <filename>, since none has the XML's name": [
            sample.id for sample in data.samples if _is_paired_by_filename(sample)
        ],
        "Images whose EXIF turn was assumed (see them with `rcnn check --draw`)": doubtful,
        "Test images that are also trained on": [sample.id for sample in data.seen_in_training()],
        "Classes with no training object, so AP 0": [n for n in counts if n not in learnable],
        "Names used once, perhaps typos (see data.rename)": [n for n in counts if counts[n] == 1],
        "Names in data.rename that no object has": sorted(
            settings.rename.keys() - data.written_names
        ),
    }
    lines = [f"{label}: {total:,}." for label, total in totals.items() if total]
    lines += [
        f"{label}: {some_of([*map(repr, names)])}." for label, names in lists.items() if names
    ]
    if settings.skip_bad and data.faults:
        lines.append(f"Faulty images, left out: {len(data.skipped):,}.")
        lines += [f"  {fault}" for fault in data.faults[:NAMED]]
    if first.is_seeded:
        lines.insert(0, "There are no splits, so a fifth of the images, chosen by name, is val.")
    elif selection.test_split == "val" and "test" not in first.usual():
        lines.insert(0, "There is no test split, so val is scored.")
    lines += _about_ilsvrc(data, settings)
    if data.test and not any(sample.annotation_path for sample in data.test):
        lines.append("The test split has no labels. For a score, choose another --test-split.")
    return lines


def _about_ilsvrc(data: CheckedData, settings: Data) -> Iterator[str]:
    has_devkit = any(dataset.devkit.class_numbers for dataset in data.datasets)
    has_ids = any(WORDNET_ID.fullmatch(name) for name in data.written_names)
    if has_ids and not has_devkit:
        yield "Classes are WordNet ids. For their names and numbers, unpack the devkit under --voc."
    is_trained_on = "train" in data.selection.train_split or len(data.datasets) > 1
    if (has_ids or has_devkit) and is_trained_on and not settings.partly_labelled:
        yield "ILSVRC's train is only partly labelled. See data.partly_labelled, or paper-ilsvrc."


def _is_paired_by_filename(sample: Sample) -> bool:
    if not sample.annotation_path:
        return False
    stem = normal(str(sample.image_path)).rpartition("/")[2].rpartition(".")[0]
    return not normal(sample.annotation_path).rpartition("/")[2].startswith(f"{stem}.")


def _objects(data: CheckedData, sample: Sample) -> tuple[list[str], list[float]]:
    facts = data.facts(sample)
    return facts.names, facts.sizes


def _classes(data: CheckedData) -> dict[str, Any]:
    """Objects on each side, and their sizes as the side of a square of the same area."""
    sizes: dict[str, dict[str, list[float]]] = defaultdict(lambda: {"train": [], "test": []})
    for side, samples in (("train", data.train), ("test", data.test)):
        for sample in samples:
            for name, size in zip(*_objects(data, sample), strict=True):
                sizes[name][side].append(size)
    return {
        name: {
            **{side: len(values) for side, values in sides.items()},
            "smallest": min(both := sides["train"] + sides["test"]),
            "median": median(both),
            "largest": max(both),
        }
        for name, sides in sorted(sizes.items())
    }


def _folders(paths: list[str | None]) -> list[str]:
    return sorted({path.rpartition("/")[0] for path in paths if path})
