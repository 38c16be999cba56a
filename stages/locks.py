"""One command at a time in a run directory. The system frees a lock whose process has died."""

import os
import shlex
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rcnn.errors import RcnnError

LOCK, HOLDER = ".rcnn-lock", ".rcnn-holder"


@contextmanager
def holding_run(out: Path, wait: bool = False) -> Iterator[None]:
    from filelock import FileLock, Timeout

    lock, holder = FileLock(out / LOCK, blocking=wait), out / HOLDER
    try:
        lock.acquire()
    except Timeout as error:
        who = "another rcnn command"
        with suppress(FileNotFoundError):
            who = holder.read_text("utf-8") or who
        raise RcnnError(f"{out} is held by {who}. Wait for it to end, or stop it.") from error
    try:
        command = shlex.join(["rcnn", *sys.argv[1:]])
        where = f"process {os.getpid()} on {socket.gethostname()}, since {time.strftime('%F %T')}"
        holder.write_text(f"`{command}` ({where})", "utf-8", "replace")
        yield
    finally:
        holder.unlink(missing_ok=True)
        lock.release()
