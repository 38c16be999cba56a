"""The entry point: the list of commands, and what a failure looks like."""

import errno
import os
import traceback
from contextlib import suppress
from typing import Any

import click

from rcnn.errors import RcnnError
from rcnn.runtime.memory import tune_garbage_collector
from rcnn.runtime.parallel import keep_libraries_to_quota
from rcnn_cli.commands.cache import cache
from rcnn_cli.commands.check import check
from rcnn_cli.commands.compare import compare
from rcnn_cli.commands.download import download
from rcnn_cli.commands.export import export
from rcnn_cli.commands.predict import predict
from rcnn_cli.commands.segment import segment
from rcnn_cli.commands.split import split
from rcnn_cli.commands.stages import COMMANDS
from rcnn_cli.commands.sweep import sweep
from rcnn_cli.commands.units import units
from rcnn_cli.options import SETTINGS_HELP
from rcnn_cli.output.terminal import Terminal
from stages.executors.dispatch import on_rank_zero


class Commands(click.Group):
    """The group of all commands, which turns any failure into a short message and logs it."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # Click would sort them; this is the order of the work.

    def invoke(self, ctx: click.Context) -> Any:
        tune_garbage_collector()
        keep_libraries_to_quota()
        terminal = ctx.obj = Terminal()
        try:
            with on_rank_zero():
                return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit, click.Abort, BrokenPipeError):
            raise
        except KeyboardInterrupt:
            message = "Interrupted. Finished work is kept: run the command again to go on."
        except Exception as error:
            if os.environ.get("RCNN_DEBUG"):
                raise
            message = _explained(error)
            if not isinstance(error, RcnnError):
                with suppress(OSError):
                    terminal.log(traceback.format_exc())
        with suppress(OSError):
            terminal.log(message)
        raise click.ClickException(message)


def _explained(error: Exception) -> str:
    if isinstance(error, RcnnError):
        return str(error)
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return (
            "The disk is full. Finished work is kept: free some space, perhaps with "
            "`rcnn cache prune`, and run the command again."
        )
    if isinstance(error, OSError) and error.filename:
        return f"Cannot use {error.filename}: {error.strerror}. Check the path and its permissions."
    return f"{type(error).__name__}: {error}\nSet RCNN_DEBUG=1 to see where this happened."


@click.group(
    cls=Commands,
    epilog=SETTINGS_HELP,
    commands=[
        *COMMANDS,
        *(segment, predict, export, sweep, compare, units, check, split, download, cache),
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="rcnn")
def main() -> None:
    """Train, score and use R-CNN object detectors.

    Start with `rcnn all --voc DIR`. A stage first brings those before it up to date, and the run
    directory remembers your options, so after a tweak only what changed runs again.
    """
