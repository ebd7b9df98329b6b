"""Predictions from files to a file, a batch at a time."""

import json
import logging
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from rlcore.atomic import replacing
from rlcore.data import values
from rlcore.data.reading.logs import Logs
from rlcore.data.reading.types import conform
from rlcore.errors import ConfigError, Error
from rlcore.policy.answering import prediction, ranking, sampling
from rlcore.policy.policy import Policy, model_of
from rlcore.policy.rows import answers
from rlcore.progress import progress

logger = logging.getLogger(__name__)
_ANSWERS = {"action", "actions", "q_values", "probabilities"}
_DRAWS, _RANKING = ["action", "propensity"], ["actions", "q_values"]
_ROW_GROUP_BYTES = 2**23
_FORMULA = r"^\s*[=@+-]|^[\t\r]"
_AMOUNT = r"^ *[+-]+ *([$€£]?\d[\d.,]*([eE][+-]?\d+)?[%$€£\pL ]*)?$"  # such as -10% off, which computes nothing


def predict_to_file(
    policy: Policy,
    states: str,
    out: Path,
    keep: Sequence[str],
    allowed: str | None,
    overwrite: bool = False,
    sample: bool = False,
    seed: int | None = None,
    top: int | None = None,
) -> int:
    """Write the policy's answer for each row of `states`, beside the columns in `keep`. Returns their count."""
    writers = {".parquet": _write_parquet, ".csv": _write_csv, ".jsonl": _write_json_lines}
    if out.suffix not in writers:
        raise ConfigError(f"--out must end in {', '.join(writers)}, not {out.name!r}.")
    if seed is not None and not sample:
        raise ConfigError("--seed is for the draws of --sample.")
    if sample and top is not None:
        raise ConfigError("--top lists the best actions and draws none, so it does not go with --sample.")
    if clash := set(_DRAWS if sample else _ANSWERS if top is None else _RANKING).intersection(keep):
        raise ConfigError(f"Cannot keep a column named {min(clash)!r}: the prediction has one of that name.")
    model = model_of(policy)
    logs = Logs([states], skip_blank_rows=False)
    if any(Path(file.name).resolve() == out.resolve() for file in logs.files):
        raise ConfigError(f"--out would overwrite {out}, which holds the states.")
    if not overwrite and _holds_other_data(out, [*keep, *_DRAWS] if sample else None):
        raise ConfigError(f"{out} holds data that is no prediction. Choose another --out, or pass --overwrite.")
    if not sample and model.chooser.prices and model.chooser.prices.multipliers.temperature:
        logger.warning("This policy keeps to its limits by drawing among ties, which `action` does not. Use --sample.")

    answer = sampling(model, seed) if sample else prediction(model) if top is None else ranking(model, top)
    with replacing(out) as partial, progress("Predicting", logs.rows) as advance:

        def batches() -> Iterator[pa.RecordBatch]:
            for batch in answers(model, logs, answer, keep, allowed):
                yield batch
                advance(len(batch))

        writers[out.suffix](batches(), partial)
    return logs.rows


def _holds_other_data(file: Path, drawn_columns: list[str] | None) -> bool:
    """Logs may end in an action and its propensity too, so earlier draws must have exactly the new ones' columns."""
    if not (file.is_file() and file.stat().st_size):
        return False
    try:
        found = Logs([str(file)])
        names = list(found.names)
        is_prediction = set(names[-len(_ANSWERS) :]) == _ANSWERS or names[-len(_RANKING) :] == _RANKING
        return found.rows > 0 and not is_prediction and names != drawn_columns
    except Error:
        return True


def _write_parquet(batches: Iterator[pa.RecordBatch], path: Path) -> None:
    first = next(batches)
    with pq.ParquetWriter(path, first.schema) as writer:
        group: list[pa.RecordBatch] = []
        for batch in chain([first], batches):
            group.append(batch)
            if sum(batch.nbytes for batch in group) >= _ROW_GROUP_BYTES:
                writer.write_table(pa.Table.from_batches(group))
                group.clear()
        writer.write_table(pa.Table.from_batches(group, first.schema))


def _write_csv(batches: Iterator[pa.RecordBatch], path: Path) -> None:
    formulas: set[str] = set()

    def as_text(column: pa.Array) -> pa.Array:
        if not pa.types.is_string(column.type):
            return column
        is_formula = pc.and_not(pc.match_substring_regex(column, _FORMULA), pc.match_substring_regex(column, _AMOUNT))
        formulas.update(column.filter(is_formula)[:1].to_pylist())
        return pc.if_else(is_formula, pc.binary_join_element_wise("'", column, ""), column)

    with path.open("wb") as file:
        for at, batch in enumerate(batches):
            columns = map(_printable, batch.columns)
            cells = [_json(column) if values.is_nested(column.type) else as_text(column) for column in columns]
            table = pa.record_batch(cells, as_text(pa.array(batch.schema.names)).to_pylist())
            pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(include_header=at == 0))
    if formulas:
        logger.warning(
            "Cells such as %r would run as formulas in a spreadsheet, so in the CSV file they begin with an "
            "apostrophe. Write .parquet or .jsonl to keep them as they are.",
            min(formulas),
        )


def _printable(column: pa.Array) -> pa.Array:
    """A kept column may have any type. Decimals, dates and times have an exact text of their own."""
    kind = column.type
    is_time = pa.types.is_date(kind) or pa.types.is_time(kind) or pa.types.is_timestamp(kind)
    return column if is_time or pa.types.is_decimal(kind) else conform(column)


def _write_json_lines(batches: Iterator[pa.RecordBatch], path: Path) -> None:
    with path.open("wb") as file:
        for batch in filter(len, batches):
            columns = list(map(_printable, batch.columns))
            lines = pc.binary_join_element_wise(
                _json(pa.StructArray.from_arrays(columns, batch.schema.names)), "\n", ""
            )
            file.write(pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "")[0].as_buffer())


def _json(column: pa.Array) -> pa.Array:
    """Each value as JSON text."""
    kind, join = column.type, pc.binary_join_element_wise
    if pa.types.is_struct(kind):
        fields = [
            join(json.dumps(name), _json(field), ":") for name, field in zip(kind.names, column.flatten(), strict=True)
        ]
        text = pc.if_else(column.is_valid(), join("{", join(*fields, ","), "}", ""), None)
    elif values.is_nested(kind):
        lengths, flat = values.entries(column)
        is_map = pa.types.is_map(kind)
        items = join(*map(_json, flat.flatten()), ":") if is_map else _json(flat)
        opening, closing = "{}" if is_map else "[]"
        text = join(opening, pc.binary_join(values.lists(lengths, items, values.is_null(column)), ","), closing, "")
    elif pa.types.is_string(kind) or (pa.types.is_temporal(kind) and not pa.types.is_duration(kind)):
        codes = column.cast(pa.string()).dictionary_encode()
        text = pa.array([json.dumps(value) for value in codes.dictionary.to_pylist()], pa.string()).take(codes.indices)
    else:
        text = (pc.if_else(pc.is_finite(column), column, None) if pa.types.is_floating(kind) else column).cast(
            pa.string()
        )
    return text.fill_null("null")
