"""What a command or a Python call asks of a run directory."""

from dataclasses import dataclass, field
from pathlib import Path

from rcnn.errors import RcnnError
from rcnn.runtime.hardware import Hardware
from rcnn.runtime.parallel import usable_cores
from rcnn.settings.recipes import absolute, parse_assignments
from stages.console import Console
from stages.engine.config import DEFAULT_CACHE, Config
from stages.engine.reconfigure import reconfigure
from stages.run import Placement, Run

DEFAULT_OUT = "data/run"


@dataclass
class Request:
    """The options of `rcnn all`. Those that are left out stay as the run remembers them."""

    voc: tuple[str, ...] = ()
    out: str | None = None
    cache: str | None = None
    recipe: str | None = None
    assignments: tuple[str, ...] = ()
    train_split: str | None = None
    test_split: str | None = None
    reset: bool = False
    skip_bad: bool = False
    scheduler: str | None = None
    shard: tuple[int, int] | None = None
    device: str = "auto"
    precision: str = "auto"
    workers: int = field(default_factory=usable_cores)

    @property
    def folder(self) -> Path:
        """Return the absolute path of the run directory."""
        return absolute(self.out or DEFAULT_OUT)

    def config(self, start: Config | None = None) -> Config:
        """Lay these options over `start`, or over what the run directory remembers."""
        config = start or Config.of(self.folder)
        config.notices += reconfigure(config, self.folder, self.voc, self.recipe, self.reset)
        config.set |= parse_assignments(self.assignments)
        if self.skip_bad:
            config.set["data.skip_bad"] = True
        config.cache = str(absolute(self.cache or config.cache or DEFAULT_CACHE))
        config.train_split = named_split(self.train_split or "") or config.train_split
        config.test_split = named_split(self.test_split or "") or config.test_split
        return config

    def run(self, config: Config, console: Console) -> Run:
        """Open the run that `config` describes, on the hardware that the options choose."""
        if not config.voc:
            raise RcnnError(
                f"There is no run in {self.folder} to continue. Name a dataset with --voc, "
                "another run with --out, or try `rcnn demo`."
            )
        hardware = Hardware(self.device, self.precision, self.workers)
        placement = Placement(self.scheduler, self.shard)
        return Run.open(
            self.folder, config, console=console, hardware=hardware, placement=placement
        )


def named_split(name: str) -> str:
    """Return a split's name, or a list file's absolute path."""
    if not name.endswith(".txt"):
        return name
    return str(absolute(name)) if "/" in name or absolute(name).exists() else Path(name).stem
