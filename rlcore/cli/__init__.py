"""The command line: arguments and printing, and nothing else.

It may import `data`, `demo`, `evaluation`, `inspection`, `policy` and `run`.
"""

import io
import logging
import os
import sys

from rlcore.cli.commands import app
from rlcore.errors import ConfigError, DataError, Error, on_command_line


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # sys.stderr is looked up each time, because a progress bar swaps it to keep its own line clean.
        print(f"{'Warning: ' if record.levelno >= logging.WARNING else ''}{record.getMessage()}", file=sys.stderr)


def main(arguments: list[str] | None = None) -> None:
    """Exits 2 for a mistake in arguments, config or data, and 1 for any other failure."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # on Windows, redirected output would be in the ANSI code page
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")  # read as torch loads; threads that spin stall on busy cores
    logger, handler = logging.getLogger("rlcore"), _Messages()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    before = on_command_line.set(True)
    try:
        app(arguments, prog_name="rlcore", windows_expand_args=False)  # a glob is rlcore's to expand
    except Error as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, ConfigError | DataError) else 1)
    finally:
        on_command_line.reset(before)
        logger.removeHandler(handler)
