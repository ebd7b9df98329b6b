"""What the benchmarks share: a scratch folder, the peer's environment, and Markdown tables."""

import json
import os
import pkgutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

WORK = Path(__file__).parent / "work"
RELEASES = {"first release": "84769aa", "last release": "01d0ec9"}


@contextmanager
def scratch() -> Iterator[Path]:
    """A folder that is removed afterwards, and holds the cache of prepared logs meanwhile."""
    WORK.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=WORK) as folder:
        os.environ["RLCORE_CACHE"] = str(Path(folder) / "cache")
        yield Path(folder)


def kept(name: str, work: Callable[[], Any]) -> Any:
    """The result of `work`, which is done once and kept as JSON under this name."""
    file = WORK / f"{name}.json"
    if not file.exists():
        result = work()
        file.parent.mkdir(exist_ok=True)
        file.write_text(json.dumps(result))
    return json.loads(file.read_text())


def source_of(commit: str) -> Path:
    """Git puts a release's own code in a folder of its own."""
    source, archive = WORK / commit, WORK / f"{commit}.zip"
    if not source.exists():
        subprocess.run(["git", "archive", "--output", archive, commit], check=True)
        subprocess.run([sys.executable, "-m", "zipfile", "--extract", archive, source], check=True)
    return source


@contextmanager
def clocked(functions: Mapping[str, str]) -> Iterator[dict[str, float]]:
    """The seconds spent in each of these functions, which are given by their dotted paths."""
    seconds = dict.fromkeys(functions, 0.0)

    def timed(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **keywords: Any) -> Any:
            began = time.perf_counter()
            result = function(*arguments, **keywords)
            seconds[name] += time.perf_counter() - began
            return result

        return call

    with ExitStack() as stack:
        for name, where in functions.items():
            stack.enter_context(patch(where, timed(name, pkgutil.resolve_name(where))))
        yield seconds


def ask_peer(task: str, **arguments: Any) -> Any:
    """Run a task of peer.py under d3rlpy, which is installed on first use in an environment of its own."""
    import torch

    python = WORK / "peer" / "bin" / "python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", WORK / "peer"], check=True)
        for package in (f"torch=={torch.__version__.partition('+')[0]}", "d3rlpy==2.8.*"):
            subprocess.run([python, "-m", "pip", "install", "--quiet", package], check=True)
    request = json.dumps({"threads": torch.get_num_threads(), **arguments})
    done = subprocess.run([python, Path(__file__).with_name("peer.py"), task, request], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for cells in ([*header], ["---"] * len(header)):
        print("| " + " | ".join(cells) + " |")
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print()
