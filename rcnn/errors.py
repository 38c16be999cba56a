"""The one exception that means "the input is at fault", as opposed to a bug."""


class RcnnError(Exception):
    """Its message names the cause and the remedy, and is fit to show without a traceback."""
