"""Independent work on idle cores, in forked processes. Each has one thread, so the results are those of one process.

A fork shares the prepared logs and all that was imported, and starts at once. Only Linux has a safe one.
"""

import io
import logging
import multiprocessing
import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

import torch

from rlcore.errors import Error, option
from rlcore.evaluation.sample.loading import rows_within
from rlcore.networks.bodies import BUILT_IN
from rlcore.run.config.config import is_built_in_trainer
from rlcore.run.fit.setup import Setup
from rlcore.run.fit.threads import cores

T = TypeVar("T")
_BYTES_OF_A_PROCESS, _MOST_ROWS_IN_A_PROCESS = 2**27, 100_000
_tasks: Sequence[Callable[[], Any]] = ()  # set only in a forked process


def helpers_for(setup: Setup) -> int:
    """How many forked processes may work on this run's logs at once; 0 where all must be done in this one."""
    jobs = _jobs(setup)
    return jobs if jobs > 1 else 0


def _jobs(setup: Setup) -> int:
    config, store = setup.config, setup.store
    if sys.platform != "linux" or multiprocessing.parent_process() or "RANK" in os.environ:
        return 1
    if torch.accelerator.is_available() or (config.run.threads or 1) > 1:
        return 1
    if config.run.jobs:
        return config.run.jobs
    if not (is_built_in_trainer(config.trainer.type) and config.network.type in BUILT_IN):
        return 1  # a user's class may count on its side effects
    limit = config.data.memory_limit
    need = _BYTES_OF_A_PROCESS + limit * min(len(store), _MOST_ROWS_IN_A_PROCESS) / rows_within(store, limit)
    return min(cores(), int(limit // need))


@contextmanager
def side_by_side(tasks: Sequence[Callable[[], T]], helpers: int) -> Iterator[list[Callable[[], T]]]:
    """Start the tasks, and yield for each a function that waits for its result. With no helpers, it does the work."""
    if not (helpers and tasks):
        yield list(tasks)
        return
    lifeline, held = os.pipe()
    context = multiprocessing.get_context("fork")
    pool = ProcessPoolExecutor(min(helpers, len(tasks)), context, _begin, (tasks, lifeline, held))
    try:
        yield [partial(_result, pool.submit(_run, at)) for at in range(len(tasks))]
    finally:
        os.close(held)
        os.close(lifeline)
        pool.shutdown(cancel_futures=True)


def _begin(tasks: Sequence[Callable[[], Any]], lifeline: int, held: int) -> None:
    """The process ends when its parent closes the pipe or is killed, so that none is left writing to a run."""
    global _tasks
    _tasks = tasks
    os.close(held)
    threading.Thread(target=lambda: os.read(lifeline, 1) or os._exit(0), daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    torch.set_num_threads(1)
    logging.disable(logging.INFO)
    sys.stderr = io.StringIO()  # for progress bars


def _run(at: int) -> bytes:
    return pickle.dumps(_tasks[at]())  # the pool's own pickler would leave tensors in this process's shared memory


def _result(future: Future[bytes]) -> Any:
    try:
        return pickle.loads(future.result())
    except BrokenExecutor:
        raise Error(
            f"A helping process was killed, perhaps for lack of memory. Go on with run.jobs=1 and {option('resume')}."
        ) from None
