"""How the stages talk to the user."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Protocol

QUIET_SECONDS = 30  # between updates of a bar that goes to a file
BAR_LOCK = threading.RLock()  # That of tqdm would start another process.


def shown(path: Path) -> str:
    """Return a path as text, relative to the working directory if that is shorter."""
    return min(str(path), os.path.relpath(path), key=len)


class Console(Protocol):
    """Where the stages send their messages and progress."""

    def say(self, text: str) -> None: ...

    def progress(self, label: str, total: int) -> AbstractContextManager[Callable[[], object]]:
        """Show a progress bar, and yield a function to call after each of `total` steps."""


class Silence:
    """The console of a process that nobody watches."""

    def say(self, text: str) -> None:
        pass

    def progress(self, label: str, total: int) -> AbstractContextManager[Callable[[], object]]:
        return nullcontext(lambda: None)


class Log:
    """Messages and progress bars on standard error, unless it is `quiet`, and in the run's log."""

    def __init__(self, quiet: bool = False) -> None:
        self._quiet = quiet
        self._log: Path | None = None
        self._unlogged: list[str] = []
        self._clear_bar: Callable[[], object] = lambda: None

    def start_log(self, path: Path) -> None:
        """Log to `path` from here on, after what has been said so far."""
        self._log = path
        self.log("")

    def log(self, text: str) -> None:
        """Append timestamped lines to the run's log, or hold them until there is one."""
        now = time.strftime("%Y-%m-%d %H:%M:%S")
        self._unlogged += [f"{now}  {line}\n" for line in text.splitlines()]
        if self._log:
            with open(self._log, "a", encoding="utf-8", errors="backslashreplace") as file:
                file.writelines(self._unlogged)
            self._unlogged.clear()

    def say(self, text: str) -> None:
        """Print a message on standard error, and log it."""
        self._clear_bar()
        if not self._quiet:
            print(text, file=sys.stderr, flush=True)
        self.log(text)

    @contextmanager
    def progress(self, label: str, total: int) -> Iterator[Callable[[], object]]:
        """Show a progress bar, and yield a function to call after each of `total` steps."""
        from tqdm import tqdm

        tqdm.set_lock(BAR_LOCK)
        interval = 0.2 if sys.stderr.isatty() else QUIET_SECONDS
        with tqdm(
            desc=label,
            total=total,
            leave=False,
            disable=self._quiet,
            mininterval=interval,
            maxinterval=QUIET_SECONDS,
            delay=interval,
            smoothing=0.02,
            bar_format="{desc:<14}{percentage:3.0f}% {bar} {n}/{total}, {remaining} left",
        ) as bar:
            self._clear_bar = bar.clear  # This does nothing once the bar is closed.
            yield bar.update
