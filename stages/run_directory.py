"""The outputs in a run directory, and the record of what they and each stage were made from."""

import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from rcnn.errors import RcnnError
from stages import earlier_models as earlier
from stages.digests import Digests
from stages.earlier_models import MODEL, PREVIOUS
from stages.files import read_notes, write_text

STATE, STAGING = ".rcnn-state.json", ".rcnn-staging"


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
        self._models: dict[str, Any] = state.get("models", {})  # notes, by each one's identity

    def remember(self, stage: str, sources: dict[str, Any]) -> None:
        if json.dumps(self.sources.get(stage)) != json.dumps(sources):
            self.sources[stage] = sources
            self._save()

    def note_time(self, stage: str, timing: dict[str, Any]) -> None:
        self.timings[stage] = timing
        self._save()

    def note_model(self, notes: dict[str, Any]) -> None:
        """Add to what `status` will say of the present model once it is an earlier one."""
        known = self._models.setdefault(earlier.identity(self.folder / MODEL, self._digests), {})
        if known | notes != known:
            known |= notes
            self._save()

    def earlier_models(self) -> list[dict[str, Any]]:
        """The latest first."""
        return [
            {"model": str(folder), "classes": earlier.description(folder).get("classes", [])}
            | self._models.get(earlier.identity(folder, self._digests), {})
            for folder in earlier.earlier_models(self.folder)
        ]

    def published(self) -> list[str]:
        return list(self._outputs)

    def describes(self, output: Output) -> bool:
        """Whether the output is there, untouched, and about the present settings and files."""
        record = self._outputs.get(output.name, {})
        return record.get("about") == output.about and self._holds(output.name, record["files"])

    def retire(self, name: str) -> None:
        """Move an output to `previous/`, where its forerunner makes room."""
        path, resting = self.folder / name, self.folder / PREVIOUS / name
        if path.is_symlink():  # what it leads to is not this run's to move
            path.unlink()
        if not path.exists():
            return
        resting.parent.mkdir(exist_ok=True)
        if resting.exists() and self._must_keep(name):
            kept = resting.parent.glob(f"{name}.kept-*")
            number = 1 + max(map(earlier.kept_number, kept), default=0)
            resting.rename(resting.with_name(f"{name}.kept-{number}"))
        elif resting.exists():
            with self._staging() as doomed:
                resting.rename(doomed / name)
        self._previous[name] = self._outputs.pop(name, {}).get("files")
        self._save()
        path.rename(resting)

    def publish(self, output: Output) -> None:
        """The output that it replaces stays in place until the new one is whole."""
        made_from = output.made_from()
        if self.describes(output) and self._outputs[output.name]["made_from"] == made_from:
            return
        with self._staging() as staging:
            output.write(fresh := staging / output.name)
            record = {"about": output.about, "made_from": made_from, "files": self._contents(fresh)}
            self.retire(output.name)
            self._outputs[output.name] = record
            self._save()
            fresh.rename(self.folder / output.name)
        if output.name == MODEL:
            earlier.link_equal_weights(self.folder, self._digests)

    def clear_staging(self) -> None:
        """Remove what a killed command left half written."""
        for folder in self.folder.glob(f"{STAGING}*"):
            shutil.rmtree(folder, ignore_errors=True)

    def _must_keep(self, name: str) -> bool:
        """Whether `previous/name` was changed by the user, or is the only copy of a model."""
        resting = self.folder / PREVIOUS / name
        contents = self._contents(resting)
        if name != MODEL:
            return contents != self._previous.get(name)
        own = earlier.identity(resting, self._digests)
        others = {self.folder / MODEL, *earlier.earlier_models(self.folder)} - {resting}
        twins = (other for other in others if earlier.identity(other, self._digests) == own)
        return contents not in map(self._contents, twins)

    def _holds(self, name: str, files: dict[str, str]) -> bool:
        try:
            return all(self._digests.of(self.folder / name / n) == d for n, d in files.items())
        except RcnnError:
            return False

    def _contents(self, path: Path) -> dict[str, str]:
        files = [file for file in (path, *path.rglob("*")) if file.is_file()]
        return {str(file.relative_to(path)): self._digests.of(file) for file in files}

    @contextmanager
    def _staging(self) -> Iterator[Path]:
        with TemporaryDirectory(prefix=STAGING, dir=self.folder) as folder:
            yield Path(folder)

    def _save(self) -> None:
        state = {"sources": self.sources, "outputs": self._outputs, "previous": self._previous}
        state |= {"timings": self.timings, "models": self._models}
        write_text(self.folder / STATE, json.dumps(state))
