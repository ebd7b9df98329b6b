"""Users' own listeners to a run."""

from collections.abc import Mapping
from typing import Protocol

from rlcore.code import plugins
from rlcore.errors import ConfigError


class Observer(Protocol):
    """Called as `observer(step, metrics)` for every step, in order, with its metrics by TensorBoard tag.

    The calls come in bursts, every `run.log_every` steps or sooner, so that no step waits for the device.
    If one raises an error, the run writes a checkpoint and then passes the error on.
    """

    def __call__(self, step: int, metrics: Mapping[str, float], /) -> object: ...


def load_observer(reference: str) -> Observer:
    """A function, or a class that takes no arguments, named as in `run.observers`."""
    found = plugins.load(reference)
    observer = found() if isinstance(found, type) else found
    if not callable(observer):
        raise ConfigError(f"run.observers: {reference!r} cannot be called with (step, metrics).")
    return observer
