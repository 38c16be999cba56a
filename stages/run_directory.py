"""The outputs in a run directory, and the record of what they and each stage were made from."""

import json
import shutil
from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from rcnn.errors import RcnnError
from stages.digests import Digests
from stages.files import read_notes, write_text

STATE, PREVIOUS, STAGING = ".rcnn-state.json", "previous", ".rcnn-staging"


class Output(NamedTuple):
    """A file or folder that a stage puts in the run directory."""

    name: str
    about: str  # a hash of the settings and user's files that it describes
    made_from: Callable[[], str]  # a hash of the cached results behind it
    write: Callable[[Path], None]


class RunDirectory:
    def __init__(self, folder: Path, digests: Digests) -> None:
        self.folder, self._digests = folder, digests
        self.reload()

    def reload(self) -> None:
        state = read_notes(self.folder / STATE)
        self.sources: dict[str, Any] = state.get("sources", {})  # by stage, when it last finished
        self.timings: dict[str, Any] = state.get("timings", {})  # likewise, when it last computed
        self._outputs: dict[str, Any] = state.get("outputs", {})
        self._previous: dict[str, Any] = state.get("previous", {})

    def remember(self, stage: str, sources: dict[str, Any]) -> None:
        if json.dumps(self.sources.get(stage)) != json.dumps(sources):
            self.sources[stage] = sources
            self._save()

    def note_time(self, stage: str, timing: dict[str, Any]) -> None:
        self.timings[stage] = timing
        self._save()

    def published(self) -> list[str]:
        return list(self._outputs)

    def describes(self, output: Output) -> bool:
        """Whether the output is there, untouched, and about the present settings and files."""
        record = self._outputs.get(output.name, {})
        return record.get("about") == output.about and self._holds(output.name, record["files"])

    def retire(self, name: str) -> None:
        """Move an output to `previous/`, in place of its forerunner."""
        path, resting = self.folder / name, self.folder / PREVIOUS / name
        if path.is_symlink():  # what it leads to is not this run's to move
            path.unlink()
        if not path.exists():
            return
        resting.parent.mkdir(exist_ok=True)
        if resting.exists():
            # Only what we wrote ourselves may go. Anything else in it is the user's.
            is_ours = self._contents(resting) == self._previous.get(name)
            aside = (resting.with_name(f"{name}.kept-{n}") for n in count(1))
            resting.rename(self._staging() / name if is_ours else _first_free(aside))
        self._previous[name] = self._outputs.pop(name, {}).get("files")
        self._save()
        path.rename(resting)
        shutil.rmtree(self.folder / STAGING, ignore_errors=True)

    def publish(self, output: Output) -> None:
        made_from = output.made_from()
        if self.describes(output) and self._outputs[output.name]["made_from"] == made_from:
            return
        self.retire(output.name)
        fresh = self._staging() / output.name
        output.write(fresh)
        files = self._contents(fresh)
        self._outputs[output.name] = {"about": output.about, "made_from": made_from, "files": files}
        self._save()
        fresh.rename(self.folder / output.name)
        fresh.parent.rmdir()

    def _holds(self, name: str, files: dict[str, str]) -> bool:
        try:
            return all(self._digests.of(self.folder / name / n) == d for n, d in files.items())
        except RcnnError:
            return False

    def _contents(self, path: Path) -> dict[str, str]:
        files = [file for file in (path, *path.rglob("*")) if file.is_file()]
        return {str(file.relative_to(path)): self._digests.of(file) for file in files}

    def _staging(self) -> Path:
        shutil.rmtree(self.folder / STAGING, ignore_errors=True)
        (self.folder / STAGING).mkdir()
        return self.folder / STAGING

    def _save(self) -> None:
        state = {"sources": self.sources, "outputs": self._outputs, "previous": self._previous}
        write_text(self.folder / STATE, json.dumps(state | {"timings": self.timings}))


def _first_free(paths: Iterator[Path]) -> Path:
    return next(path for path in paths if not path.exists())
