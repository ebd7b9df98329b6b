"""Progress bars, on standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

_SECONDS_BETWEEN_LINES = 15


@contextmanager
def progress(title: str, total: int, done: int = 0, shown: bool = True) -> Iterator[Callable[..., None]]:
    """Yields `advance(amount, note="", new_total=None)`. Without a terminal, it prints a line now and then."""
    console = Console(stderr=True)
    live = shown and console.is_terminal and not console.is_jupyter  # a live bar there would need ipywidgets
    columns = [TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()]
    bar = Progress(
        *columns,
        TextColumn("{task.fields[note]}"),
        console=console,
        transient=True,
        redirect_stdout=False,
        refresh_per_second=4,
    )
    task, printed = bar.add_task(title, total=total, completed=done, note=""), time.monotonic()

    def advance(amount: int, note: str = "", new_total: int | None = None) -> None:
        nonlocal done, total, printed
        done, total = done + amount, new_total or total
        bar.update(task, completed=done, total=total, note=note)
        if shown and not live and time.monotonic() - printed > (1 if console.is_jupyter else _SECONDS_BETWEEN_LINES):
            line = f"{title}: {done:,} of {total:,} {note}".rstrip()
            print(line, end="\r" if console.is_jupyter else "\n", file=sys.stderr)  # a notebook redraws it in place
            printed = time.monotonic()

    if live:
        with bar:
            yield advance
    else:
        yield advance
