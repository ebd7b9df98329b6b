"""TensorBoard's event file.

It is written without a background thread, so what a checkpoint has seen is on disk, and a full disk is an error
where it happens.
"""

import io
import struct
import textwrap
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.custom_scalar import layout_pb2
from tensorboard.plugins.custom_scalar import metadata as layout_metadata
from tensorboard.plugins.histogram import metadata as histogram_metadata
from tensorboard.plugins.scalar import metadata as scalar_metadata
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.record_writer import RecordWriter
from tensorboard.util.tensor_util import make_tensor_proto

from rlcore.atomic import flush, scratch_beside, writing
from rlcore.run.fit.monitor import ValidationResult
from rlcore.run.folder.tags import MARGIN_CHARTS, PAIRED_CHARTS, description_of

_PATTERN = "events.out.tfevents.*.rlcore"


class Curves:
    def __init__(self, folder: Path, keep_until: int) -> None:
        """Continue the curves in `folder` from step `keep_until`, purging the steps that were abandoned after it."""
        old = sorted(folder.glob(_PATTERN))
        now = time.time()
        # A TensorBoard that is watching forgets what it has read, and reads the new file from its start.
        opening = [{"file_version": "brain.Event:2"}, {"session_log": SessionLog(status=SessionLog.START)}]
        kept = [_record(Event(wall_time=now, **fields)) for fields in opening]
        if old and keep_until:  # step 0 describes the run, and is written anew
            kept += [record for record, event in _records(old[-1]) if 0 < event.step <= keep_until]
        self._path = folder / _PATTERN.replace("*", str(time.time_ns()))
        with scratch_beside(folder / "events") as partial:  # under a name that TensorBoard does not read
            partial.write_bytes(b"".join(kept))
            flush(partial)
            partial.replace(self._path)
        for path in old:
            path.write_bytes(b"")  # were it removed, a watcher would wait for it for ever
        self._described: set[str] = set()

    def describe_run(self, config: str, hyperparameters: Mapping[str, Any]) -> None:
        """The config as text, a row of the hyperparameter table, and the layout of the charts."""
        from tensorboard.plugins.hparams.summary_v2 import hparams_pb

        plain = {
            key: value if isinstance(value, bool | int | float | str) else str(value)
            for key, value in hyperparameters.items()
        }
        _append(self._path, 0, hparams_pb(plain, trial_id=str(self._path.parent.parent)))
        _append(self._path, 0, _text("config", config))
        _append(self._path, 0, _layout())

    def write(self, step: int, summaries: ValidationResult) -> None:
        summary = Summary(
            value=[Summary.Value(tag=tag, simple_value=value) for tag, value in summaries.scalars.items()]
        )
        for tag, (values, weights) in summaries.histograms.items():
            if len(values) and np.isfinite(values).all():
                summary.value.add(tag=tag, histo=_histogram(np.asarray(values, np.float64), weights))
        for value in summary.value:
            if value.tag not in self._described:  # TensorBoard reads only a tag's first description
                self._described.add(value.tag)
                _describe(value)
        _append(self._path, step, summary)


def add_warnings(folder: Path, step: int, warnings: Sequence[str]) -> None:
    if warnings:
        _append(max(folder.glob(_PATTERN)), step, _text("warnings", "\n".join(map(textwrap.fill, warnings))))


def add_scalar_once(folder: Path, step: int, tag: str, value: float) -> None:
    if tag not in read_scalars(folder):
        point = Summary.Value(tag=tag, simple_value=value)
        _describe(point)
        _append(max(folder.glob(_PATTERN)), step, Summary(value=[point]))


def _describe(value: Any) -> None:
    plugin = scalar_metadata if value.HasField("simple_value") else histogram_metadata
    value.metadata.CopyFrom(plugin.create_summary_metadata(value.tag, description_of(value.tag)))


def _text(tag: str, text: str) -> Any:
    """Indented, so that TensorBoard's Markdown shows users' labels as the text that they are."""
    return text_pb(tag, "\n".join(f"    {line}" for line in text.splitlines()), description_of(tag))


def _layout() -> Any:
    layout = layout_pb2.Layout()
    for title, charts in PAIRED_CHARTS.items():
        category = layout.category.add(title=title)
        for name, (value, low, high) in MARGIN_CHARTS.get(title, {}).items():
            category.chart.add(title=name).margin.series.add(value=value, lower=low, upper=high)
        for name, tags in charts.items():
            category.chart.add(title=name).multiline.tag.extend(tags)
    tensor = make_tensor_proto(layout.SerializeToString())
    metadata = layout_metadata.create_summary_metadata()
    return Summary(value=[Summary.Value(tag=layout_metadata.CONFIG_SUMMARY_TAG, metadata=metadata, tensor=tensor)])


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
