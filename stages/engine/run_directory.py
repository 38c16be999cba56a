"""The outputs in a run directory, and the record of what they and each stage were made from."""

import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from rcnn.errors import RcnnError
from rcnn.files import write_text
from stages.cache.digests import Digests
from stages.cache.files import read_json_or_empty
from stages.engine import earlier_models as earlier
from stages.engine.earlier_models import MODEL, PREVIOUS
from stages.engine.migrations import migrated

STATE, STAGING = ".rcnn-state.json", ".rcnn-staging"


class RunDirectory:
    """A run's outputs, and the state file that records where each came from."""

    def __init__(self, folder: Path, digests: Digests) -> None:
        self.folder, self._digests = folder, digests
        self.reload()

    def reload(self) -> None:
        """Read the state file again, since another process may have changed it."""
        state = migrated(read_json_or_empty(self.folder / STATE))
        self.snapshots: dict[str, Any] = state["snapshots"]  # by stage, when it last finished
        self.timings: dict[str, Any] = state.get("timings", {})  # by stage, when it last computed
        self._outputs: dict[str, Any] = state.get("outputs", {})
        self._previous: dict[str, Any] = state.get("previous", {})
        self._models: dict[str, Any] = state.get("models", {})  # notes, by each one's identity

    def remember(self, stage: str, snapshot: dict[str, Any]) -> None:
        """Record what a stage that has just finished was made from."""
        if self.snapshots.get(stage) != snapshot:
            self.snapshots[stage] = snapshot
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
        """Describe the run's earlier models, the latest first."""
        return [
            {"model": str(folder), "classes": earlier.description(folder).get("classes", [])}
            | self._models.get(earlier.identity(folder, self._digests), {})
            for folder in earlier.earlier_models(self.folder)
        ]

    def published(self) -> list[str]:
        """List the names of the outputs that this run has written and not retired."""
        return list(self._outputs)

    def describes(self, name: str, lineage: str) -> bool:
        """Tell whether the output is there, untouched, and about the present settings and files."""
        record = self._outputs.get(name, {})
        return record.get("about") == lineage and self._holds(name, record["files"])

    def retire(self, name: str) -> None:
        """Move an output to `previous/`.

        An older one there is deleted, or renamed to NAME.kept-N if it cannot be made again.
        """
        path, retired = self.folder / name, self.folder / PREVIOUS / name
        if path.is_symlink():  # The link's target is not this run's to move.
            path.unlink()
        if not path.exists():
            return
        retired.parent.mkdir(exist_ok=True)
        if retired.exists() and self._must_keep(name):
            kept = retired.parent.glob(f"{name}.kept-*")
            number = 1 + max(map(earlier.kept_number, kept), default=0)
            retired.rename(retired.with_name(f"{name}.kept-{number}"))
        elif retired.exists():
            with self._staging() as trash:
                retired.rename(trash / name)
        self._previous[name] = self._outputs.pop(name, {}).get("files")
        self._save()
        path.rename(retired)

    def publish(
        self, name: str, lineage: str, content: str | None, write: Callable[[Path], None]
    ) -> None:
        """Write an output, unless it is there with that lineage and from that cached `content`.

        The output that it replaces stays in place until the new one is whole.
        """
        if self.describes(name, lineage) and self._outputs[name]["made_from"] == content:
            return
        with self._staging() as staging:
            write(fresh := staging / name)
            record = {"about": lineage, "made_from": content, "files": self._contents(fresh)}
            self.retire(name)
            self._outputs[name] = record
            self._save()
            fresh.rename(self.folder / name)
        if name == MODEL:
            earlier.link_equal_weights(self.folder, self._digests)

    def clear_staging(self) -> None:
        """Remove what a killed command left half written."""
        for folder in self.folder.glob(f"{STAGING}*"):
            shutil.rmtree(folder, ignore_errors=True)

    def _must_keep(self, name: str) -> bool:
        """Tell whether the user changed `previous/name`, or it is the only copy of a model."""
        retired = self.folder / PREVIOUS / name
        contents = self._contents(retired)
        if name != MODEL:
            return contents != self._previous.get(name)
        own = earlier.identity(retired, self._digests)
        others = {self.folder / MODEL, *earlier.earlier_models(self.folder)} - {retired}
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
        state = {"snapshots": self.snapshots, "outputs": self._outputs, "previous": self._previous}
        state |= {"timings": self.timings, "models": self._models}
        write_text(self.folder / STATE, json.dumps(state))
