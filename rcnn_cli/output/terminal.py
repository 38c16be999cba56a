"""A command's results, on standard output."""

import json

import click

from stages.console import Log


class Terminal(Log):
    """The console of a command. Messages go to standard error, and results to standard output."""

    as_json = False

    def write(self, text: str) -> None:
        """Print a piece of a result that is too long to keep or to log."""
        self._clear_bar()
        click.echo(text, nl=False)

    def show(self, text: str) -> None:
        """Print a result on standard output, unless that is kept for JSON."""
        click.echo(text, err=self.as_json)
        self.log(text)

    def show_json(self, value: object) -> None:
        """Print the command's result for programs, if `--json` asks for it."""
        if self.as_json:
            click.echo(json.dumps(value))
