"""The errors that rlcore raises on purpose."""

import difflib
from collections.abc import Iterable
from contextvars import ContextVar

on_command_line = ContextVar("on_command_line", default=False)


class Error(Exception):
    """A problem that the message explains in full; the command line prints it without a traceback."""


class ConfigError(Error):
    """A mistake in the config or the arguments."""


class FolderError(ConfigError):
    """A run folder cannot be used as was asked, whatever the settings are worth."""


class DataError(Error):
    """A mistake in the logs or in the states to predict for."""


class DivergenceError(Error):
    """The loss or its gradient stopped being finite."""


def option(name: str, value: str = "True") -> str:
    """An option as its user would write it: `--allow-code` on the command line, and `allow_code=True` in Python."""
    return f"--{name.replace('_', '-')}" if on_command_line.get() else f"{name}={value}"


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence to append to an error: the known name nearest to `name`, or else some of the names."""
    names = list(known)
    by_lower = {name.lower(): name for name in names}
    if nearest := difflib.get_close_matches(name.lower(), by_lower, n=1):
        return f" Did you mean {by_lower[nearest[0]]!r}?"
    return f" Known: {listing(names, 20)}." if names else ""


def listing(items: Iterable[object], most: int = 5) -> str:
    """The first few items, and how many more there are."""
    every = list(items)
    shown = ", ".join(repr(item) for item in every[:most])
    return shown if len(every) <= most else f"{shown} and {len(every) - most:,} more"
