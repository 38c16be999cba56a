"""What a run remembers about one dataset, and sets aside when it is pointed at another."""

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from rcnn.dataset import open_dataset
from rcnn.errors import RcnnError
from rcnn_cli.config import Config
from stages.changes import as_typed
from stages.files import file_digest, read_notes
from stages.run_directory import STATE

WAIVERS = "data.skip_bad", "evaluate.allow_trained"  # Each was given for certain images.
ABOUT_DATA = "data.", "report.similar", *WAIVERS  # the beginnings of keys
SPLITS = "train_split", "test_split"
PROBES = 10  # files that show whether a dataset has only moved


def point_at(config: Config, vocs: list[str], out: Path) -> Iterator[str]:
    """Give the run those datasets, and tell what that does to its settings."""
    before, config.voc = config.voc, vocs
    if before and not _is_same(before[0], vocs[0], out):
        own = _taken(config, ABOUT_DATA) | {name: getattr(config, name) for name in SPLITS}
        if own := {key: value for key, value in own.items() if value is not None}:
            config.other_datasets[before[0]] = own
            yield f"Set aside, since they are about {before[0]}: {listed(own)}."
        restored = config.other_datasets.pop(vocs[0], {})
        if restored:
            yield f"In force again for {vocs[0]}: {listed(restored)}."
        config.train_split, config.test_split = (restored.pop(name, None) for name in SPLITS)
        config.set |= restored
    if before and set(vocs[1:]) - set(before) and (waived := _taken(config, WAIVERS)):
        yield f"Forgotten, since a dataset was added: {listed(waived)}."


def listed(values: dict[str, Any]) -> str:
    return " ".join(f"{key}={as_typed(value)}" for key, value in values.items())


def _taken(config: Config, beginnings: tuple[str, ...]) -> dict[str, Any]:
    return {key: config.set.pop(key) for key in list(config.set) if key.startswith(beginnings)}


def _is_same(before: str, now: str, out: Path) -> bool:
    """Whether `now` is another path to the same dataset, or the place that it has moved to."""
    if before == now:
        return True
    with suppress(RcnnError):
        root = open_dataset(now).root
        if os.path.exists(before):
            return open_dataset(before).root.samefile(root)
        sources = read_notes(out / STATE).get("sources", {})
        images = (sources.get("propose") or sources.get("extract") or {}).get("files", {})
        images = images or sources.get("train", {}).get("files", {})
        alike = [
            (root / name).is_file() and digest.startswith(file_digest(root / name))
            for name, digest in islice(reversed(images.items()), PROBES)
        ]
        return 2 * sum(alike) > len(alike)
    return False
