"""Join further tables to a log by key columns, without SQL. The log keeps its rows, their order and their locations."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from slatelab.engine.arrays import Ints
from slatelab.engine.core.diagnostics import Diagnostic, create_note, create_warning
from slatelab.engine.data.labels import EncodedLabels, encode_labels
from slatelab.engine.data.names import normalize_header, split_header
from slatelab.engine.data.numbers import is_numeric, parse_numbers
from slatelab.engine.data.roles import HeaderIndex
from slatelab.engine.data.tables import Cells, Table, attribute_diagnostics, to_arrow
from slatelab.engine.text import format_list
from slatelab.scenarios.errors import InputError, quote_value

_MAX_GROWTH = 10  # Times the rows of both tables. Only keys that repeat on both sides can exceed it.
_SAMPLE_ROWS = 20_000
_MAX_SAMPLED_COLUMNS = 50


class RowPairs(NamedTuple):
    """For each row of a join's result, its row in either table."""

    log_rows: Ints  # Ascending.
    other_rows: Ints  # −1 where no row matched.
    diagnostics: list[Diagnostic]


def describe_join(table_name: str, row_count: int, matched_count: int, extra_count: int) -> list[Diagnostic]:
    """The diagnostics of a join with `table_name`.

    Args:
        table_name: The table that was joined.
        row_count: The rows before the join.
        matched_count: Those of them with at least one match.
        extra_count: The rows that second and later matches added.
    """
    counts = {"table_name": table_name, "row_count": row_count}
    matched = (create_note if matched_count else create_warning)(
        "data.join_matches", **counts, matched_count=matched_count
    )
    return [matched] + [create_warning("data.join_multiplies", **counts, extra_count=extra_count)] * (extra_count > 0)


def match_rows(log: Table, other: Table, other_name: str, keys: Mapping[str, str], keep_first: bool) -> RowPairs:
    """Left-join `other`, called `other_name`, to `log`. `keys` and `keep_first` are those of `Join`."""
    if not keys:
        raise InputError(f"Choose the columns on which {quote_value(other_name)} matches the log.")
    columns, diagnostics = {}, []
    for index, (log_key, other_key) in enumerate(keys.items()):
        labels = _encode_keys(log, _get_column(log, log_key), other, _get_column(other, other_key))
        if len(labels.vocabulary.rounded_codes):
            raise InputError(
                f"Column {quote_value(log_key)} or {quote_value(other_key)} holds ids that were rounded, so it cannot "
                "be a key. Export both columns again, as text."
            )
        if spellings := labels.vocabulary.merged_spellings:
            diagnostics.append(create_note("data.merged_labels", column=log_key, spellings=list(spellings)))
        columns[f"key{index}"] = labels.codes
    codes, key_names = pd.DataFrame(columns), list(columns)
    left, right = codes[: log.row_count], codes[log.row_count :].assign(other_row=np.arange(other.row_count))
    right = right[(right[key_names] >= 0).all(axis=1)]  # An empty key matches nothing.
    if keep_first:
        right = right.drop_duplicates(key_names)
    match_counts = left.merge(right.groupby(key_names, as_index=False).size(), "left")["size"].fillna(0)
    matched_count = int(np.count_nonzero(match_counts))
    extra_count = int(match_counts.sum()) - matched_count
    if not matched_count:
        raise InputError(
            f"No row of {quote_value(other_name)} has {format_list(keys.values())} equal to the log's "
            f"{format_list(keys)}. Choose other keys."
        )
    if extra_count > _MAX_GROWTH * (log.row_count + other.row_count):
        raise InputError(
            f"Joining {quote_value(other_name)} on {format_list(keys)} would multiply the log's {log.row_count:,} rows "
            f"into {log.row_count + extra_count:,}. Choose keys that identify a row of one of the two tables."
        )
    pairs = left.assign(log_row=np.arange(log.row_count)).merge(right, "left")
    diagnostics += describe_join(other_name, log.row_count, matched_count, extra_count)
    return RowPairs(pairs["log_row"].to_numpy(), pairs["other_row"].fillna(-1).to_numpy(np.int64), diagnostics)


class JoinedTable(Table):
    """The columns of `log`, then those of `other` but its `keys`, at the rows of `pairs`. `Join` has the details."""

    def __init__(
        self, log: Table, other: Table, other_name: str, keys: Mapping[str, str], pairs: RowPairs, fill_with_zero: bool
    ) -> None:
        prefix = "_".join(split_header(other_name.partition(".")[0])) or "joined"
        key_columns = {_get_column(other, key) for key in keys.values()}
        added = [column for column in other.column_names if column not in key_columns]
        taken = set(map(normalize_header, log.column_names))
        headers = [f"{prefix}.{column}" if normalize_header(column) in taken else column for column in added]
        match_flag = [f"{prefix}.matched"] * bool(pairs.other_rows.min() < 0)
        super().__init__([*log.column_names, *headers, *match_flag], len(pairs.log_rows))
        self.diagnostics = [*log.diagnostics, *attribute_diagnostics(other, other_name), *pairs.diagnostics]
        self.decimal_marks = "".join({*log.decimal_marks, *other.decimal_marks})
        self._log, self._other, self._pairs, self._fill_with_zero = log, other, pairs, fill_with_zero
        self._other_columns = dict(zip(self.column_names[len(log.column_names) :], added, strict=False))
        self._other_cells: dict[str, pa.ChunkedArray] = {}

    def read_cells(self, column: str, start: int, stop: int) -> Cells:
        other_rows = self._pairs.other_rows[start:stop]
        if column in self._other_columns:
            cells = self._read_other_column(column)
            return cells.take(np.where(other_rows < 0, len(cells) - 1, other_rows))
        if column not in self._log.column_names:
            return (other_rows >= 0).astype(np.int8)
        if self.row_count == self._log.row_count:
            return self._log.read_cells(column, start, stop)
        rows = self._pairs.log_rows[start:stop]
        return self._log.read_cells(column, int(rows[0]), int(rows[-1]) + 1).take(rows - rows[0])

    def format_location(self, row: int) -> str:
        return self._log.format_location(int(self._pairs.log_rows[row]))

    def _read_other_column(self, column: str) -> pa.ChunkedArray:
        """The cells of `column` in the other table, followed by the cell for the rows without a match."""
        if column not in self._other_cells:
            cells = to_arrow(self._other.read_cells(self._other_columns[column], 0, self._other.row_count))
            is_filled = self._fill_with_zero and _holds_numbers(cells, self._other.decimal_marks)
            cells = cells.cast(cells.type.value_type) if pa.types.is_dictionary(cells.type) else cells
            filler = pa.array([0], pa.int8()).cast(cells.type) if is_filled else pa.nulls(1, cells.type)
            self._other_cells[column] = pa.chunked_array([*cells.chunks, filler])
        return self._other_cells[column]


def rank_key_pairs(log: Table, other: Table) -> list[tuple[str, str]]:
    """The (column of `log`, column of `other`) whose first rows share values, likeliest key first."""
    log_values, other_values = (_sample_distinct_labels(table) for table in (log, other))
    scores = {
        (log_key, other_key): (normalize_header(log_key) == normalize_header(other_key), shared)
        for log_key, left in log_values.items()
        for other_key, right in other_values.items()
        if (shared := pc.sum(pc.is_in(left, right)).as_py())
    }
    # Unrelated integer columns share values too, so an equal name counts for much.
    return sorted(scores, key=lambda pair: scores[pair][1] * (10 if scores[pair][0] else 1), reverse=True)


def _sample_distinct_labels(table: Table) -> dict[str, pa.Array]:
    row_count = min(table.row_count, _SAMPLE_ROWS)
    return {
        column: pa.array(encode_labels([table.read_cells(column, 0, row_count)], row_count).names, pa.string())
        for column in table.column_names[:_MAX_SAMPLED_COLUMNS]
    }


def _encode_keys(log: Table, log_key: str, other: Table, other_key: str) -> EncodedLabels:
    """The rows of `log_key`, then those of `other_key`, in one vocabulary."""
    chunks = (table.read_cells(key, 0, table.row_count) for table, key in ((log, log_key), (other, other_key)))
    return encode_labels(chunks, log.row_count + other.row_count)


def _get_column(table: Table, name: str) -> str:
    return HeaderIndex(table.column_names).get_column(name)


def _holds_numbers(cells: pa.ChunkedArray, decimal_marks: str) -> bool:
    if is_numeric(cells):
        return True
    return cells.null_count < len(cells) and parse_numbers(cells, decimal_marks).invalid is None
