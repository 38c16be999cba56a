"""`config.toml`: what a run directory remembers from one command to the next."""

from pathlib import Path
from typing import Any, Self

import tomli_w
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from rcnn.data.files import RUN_MARK
from rcnn.errors import RcnnError
from rcnn.files import write_text
from rcnn.settings import Settings, recipes
from stages.cache.files import relocated

FORMAT = 1
FILE, LOG = "config.toml", RUN_MARK
DEFAULT_CACHE = "data/cache"
HEADER = "# An rcnn run. Each command updates this file from its options.\n"
RESERVED = (
    *(FILE, LOG, "metrics.json", "results", "model", "splits", "previous", "report.html"),
    *("segmentation", "submission.txt", "coco-results.json"),
)


class Config(BaseModel):
    """The contents of `config.toml`: the datasets, cache, recipe, splits and `--set` values."""

    model_config = ConfigDict(extra="forbid")

    format: int = FORMAT
    out: str = ""  # where the run was when it saved the paths below
    voc: list[str] = []
    cache: str | None = None
    recipe: str = recipes.DEFAULT_RECIPE
    train_split: str | None = None
    test_split: str | None = None
    set: dict[str, Any] = {}
    other_datasets: dict[str, dict[str, Any]] = {}  # what was set for each while it was the run's
    notices: list[str] = Field(default=[], exclude=True)  # what this command's options changed

    @classmethod
    def of(cls, out: Path) -> Self:
        """Read the config of the run directory `out`, or return an empty one for a new run.

        A folder that is not yet a run is refused if it holds any name that a run writes.
        """
        stored = recipes.read_toml(out / FILE) if (out / FILE).is_file() else {}
        if "format" not in stored or "voc" not in stored:
            if taken := [name for name in RESERVED if (out / name).exists()]:
                raise RcnnError(
                    f"{out} is not a run directory, yet holds {', '.join(taken)}. "
                    "Choose another --out."
                )
            return cls()
        if isinstance(stored["format"], int) and stored["format"] > FORMAT:
            raise RcnnError(f"{out} was written by a newer rcnn. Upgrade to open it.")
        try:
            config = cls.model_validate(stored)
        except ValidationError as error:
            problem = error.errors()[0]
            raise RcnnError(f"{out / FILE}: {problem['loc'][0]}: {problem['msg']}.") from error
        config.set = recipes.with_known_keys(recipes.flatten(config.set), out)
        config.voc = [relocated(path, config.out or str(out), out) for path in config.voc]
        config.cache = config.cache and relocated(config.cache, config.out or str(out), out)
        return config

    def values(self) -> dict[str, Any]:
        """Return the values that the recipe and the user give, by key and without validation."""
        return recipes.read_recipe(self.recipe) | self.set

    def settings(self) -> Settings:
        return recipes.resolve(self.values())

    def differences(self) -> dict[str, Any]:
        """Return the settings whose values differ from the recipe's."""
        plain = recipes.resolve(recipes.read_recipe(self.recipe)).flat()
        return {key: value for key, value in self.settings().flat().items() if value != plain[key]}

    def means_the_same(self, other: Self) -> bool:
        """Tell whether both describe the same run, however their settings were typed."""
        ours, theirs = ((c.model_dump(exclude={"out", "set"}), c.settings()) for c in (self, other))
        return ours == theirs

    def save(self, out: Path) -> None:
        """Write `config.toml` in `out`, unless it would stay the same."""
        typed = {key: value for key, value in self.settings().flat().items() if key in self.set}
        stored = self.model_dump(exclude_none=True) | {"out": str(out), "set": typed}
        if not self.other_datasets:
            del stored["other_datasets"]
        text = HEADER + tomli_w.dumps(stored)
        if not (out / FILE).exists() or (out / FILE).read_bytes() != text.encode():
            write_text(out / FILE, text)
