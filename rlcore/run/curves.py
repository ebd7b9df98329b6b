"""TensorBoard's event file.

It is written without a background thread, so what a checkpoint has seen is on disk, and a full disk is an error
where it happens.
"""

import io
import struct
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from rlcore.atomic import replacing, writing

_PATTERN = "events.out.tfevents.*.rlcore"


class Curves:
    def __init__(self, folder: Path, keep_until: int) -> None:
        """Continue the curves in `folder` from step `keep_until`, purging the steps that were abandoned after it."""
        old = sorted(folder.glob(_PATTERN))
        kept = [record for record, event in _records(old[-1]) if event.step <= keep_until] if old and keep_until else []
        # Under a new name, so that a TensorBoard that is watching reads it from the start.
        self._path = folder / _PATTERN.replace("*", str(time.time_ns()))
        with replacing(folder / "events") as partial:
            partial.write_bytes(b"".join(kept) or _record(Event(wall_time=time.time(), file_version="brain.Event:2")))
        (folder / "events").rename(self._path)
        for path in old:
            path.unlink()

    def write(
        self, step: int, scalars: Mapping[str, float], histograms: Mapping[str, tuple[Any, Any]] | None = None
    ) -> None:
        """`histograms` gives each tag's values and their weights, which may be None."""
        summary = Summary(value=[Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()])
        for tag, (values, weights) in (histograms or {}).items():
            if len(values) and np.isfinite(values).all():
                summary.value.add(tag=tag, histo=_histogram(np.asarray(values, np.float64), weights))
        _append(self._path, step, summary)


def add_hyperparameters(folder: Path, settings: Mapping[str, Any], step: int, scalars: Mapping[str, float]) -> None:
    """A row of TensorBoard's hyperparameter table, with its metrics."""
    from tensorboard.plugins.hparams.summary_v2 import hparams_pb

    path = max(folder.glob(_PATTERN))
    if not any(value.tag in scalars for _, event in _records(path) for value in event.summary.value):
        plain = {
            key: each if isinstance(each, bool | int | float | str) else str(each) for key, each in settings.items()
        }
        _append(path, step, hparams_pb(plain, trial_id=folder.parent.name))
        _append(
            path, step, Summary(value=[Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()])
        )


def read_scalars(folder: Path) -> dict[str, list[tuple[int, float]]]:
    curves: dict[str, list[tuple[int, float]]] = {}
    for path in sorted(folder.glob(_PATTERN))[-1:]:
        for _, event in _records(path):
            for value in event.summary.value:
                if value.HasField("simple_value"):
                    curves.setdefault(value.tag, []).append((event.step, value.simple_value))
    return curves


def _append(path: Path, step: int, summary: Any) -> None:
    with writing(path), path.open("ab") as file:
        file.write(_record(Event(wall_time=time.time(), step=step, summary=summary)))


def _record(event: Any) -> bytes:
    buffer = io.BytesIO()
    RecordWriter(buffer).write(event.SerializeToString())
    return buffer.getvalue()


def _records(path: Path) -> Iterator[tuple[bytes, Any]]:
    """Up to the first that was cut short. A record is a length, its checksum, the event, and its checksum."""
    data, at = path.read_bytes(), 0
    while at + 16 <= len(data) and (end := at + 16 + struct.unpack_from("<Q", data, at)[0]) <= len(data):
        try:
            yield data[at:end], Event.FromString(data[at + 12 : end - 4])
        except DecodeError:
            return
        at = end


def _histogram(values: np.ndarray, weights: np.ndarray | None) -> dict[str, Any]:
    weights = np.ones(len(values)) if weights is None else np.asarray(weights, np.float64)
    low, high = values.min(), values.max()
    counts, edges = np.histogram(values, 30, (low, max(high, low + 1e-6 * (1 + abs(low)))), weights=weights)
    moments = {"num": weights.sum(), "sum": weights @ values, "sum_squares": weights @ values**2}
    return {"min": low, "max": high, "bucket_limit": edges[1:], "bucket": counts, **moments}
