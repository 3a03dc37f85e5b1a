"""A Table as the typed Arrow stream that DuckDB loads."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from slatelab.engine.data.arrow_types import has_rounded_integers, unify_types
from slatelab.engine.data.numbers import MISSING_VALUES, is_in, match_pattern, parse_numbers, trim_and_lower
from slatelab.engine.data.sql.syntax import ColumnUsage
from slatelab.engine.data.tables import Table, to_arrow, to_text
from slatelab.engine.data.times import try_read_times
from slatelab.scenarios.errors import InputError, quote_value

type Converter = Callable[[pa.ChunkedArray], pa.ChunkedArray]

_BATCH_CELLS, _MAX_BATCH_ROWS = 2**22, 2**18
_INTEGER = r"^(0|-?[1-9]\d*)$"
# A float would lose the leading zeros or last digits of an id, the currency of an amount, or the words of a label.
_NOT_A_FLOAT = r"^[+-]?0\d|^[+-]?\d{16,}$|\p{Sc}|[a-df-z]|^\d+e\d+$"


def iterate_typed_batches(table: Table, usage: ColumnUsage) -> Iterator[pa.Table]:
    """The rows of `table`, which must have some, in batches of one schema. Untyped text becomes numbers and times.

    The columns that `usage` rules out are not read, and hold only nulls. If it names `user`, the columns `user.…` also
    form a struct.
    """
    struct_names = usage.names - {column.casefold() for column in table.column_names}
    nested = [column for column in table.column_names if column.partition(".")[0].casefold() in struct_names]
    used = {*nested, *(each for each in table.column_names if usage.needs_all or each.casefold() in usage.names)}
    batch_rows = min(_BATCH_CELLS // max(len(used), 1), _MAX_BATCH_ROWS)
    ranges = [(start, min(start + batch_rows, table.row_count)) for start in range(0, table.row_count, batch_rows)]
    converters = {column: _choose_converter(table, column, ranges) for column in sorted(used)}
    for start, stop in ranges:
        columns = dict.fromkeys(table.column_names, pa.nulls(stop - start))
        for column, convert in converters.items():
            try:
                columns[column] = convert(to_arrow(table.read_cells(column, start, stop))).combine_chunks()
            except pa.ArrowException as error:
                raise InputError(f"The parts of column {quote_value(column)} have no type in common: {error}") from None
            if column.rpartition(".")[2].casefold() in usage.key_names and has_rounded_integers(columns[column]):
                raise InputError(
                    f"Column {quote_value(column)} holds ids that were rounded, so it cannot be the key of a join. "
                    "Export it again, as text."
                )
        yield pa.table(columns | _nest_columns({column: columns[column] for column in nested}))


def _choose_converter(table: Table, column: str, ranges: list[tuple[int, int]]) -> Converter:
    stored_type = table.get_arrow_type(column)
    if pa.types.is_dictionary(stored_type):  # Each batch has its own dictionary.
        stored_type = stored_type.value_type
    if not table.is_untyped(column):
        return partial(pc.cast, target_type=stored_type)
    types = set()
    for start, stop in ranges:
        types.add(_parse_text(to_arrow(table.read_cells(column, start, stop)), table.decimal_marks).type)
        if pa.string() in types:
            break
    if (common_type := unify_types(types)) == pa.string():
        return to_text
    return lambda cells: _parse_text(cells, table.decimal_marks).cast(common_type, safe=False)


def _parse_text(cells: pa.ChunkedArray, decimal_marks: str) -> pa.ChunkedArray:
    """`cells` as booleans, integers, floats or ISO times if all of them are, and otherwise as text."""
    text = to_text(cells)
    lowered = trim_and_lower(text)
    is_missing = is_in(lowered, MISSING_VALUES)
    if is_missing.all():  # "NA" alone may be a region.
        return text if pc.any(pc.not_equal(lowered, "")).as_py() else pa.chunked_array([pa.nulls(len(text))])
    present, values = lowered.filter(~is_missing), pc.if_else(is_missing, None, lowered)
    with suppress(pa.ArrowInvalid):
        if is_in(present[:1], ("true", "false")).all():
            return values.cast(pa.bool_())
        if _match_all(present, _INTEGER):
            return values.cast(pa.int64())
        if _match_all(present, r"^\d{4}-\d\d-\d\d$"):
            return values.cast(pa.date32())
        if _match_all(present, r"^\d{4}-\d\d-\d\d"):
            times = try_read_times(pc.if_else(is_missing, None, pc.utf8_trim_whitespace(text)))
            return text if times is None else to_arrow(times)
        if not any(match_pattern(sample, _NOT_A_FLOAT).any() for sample in (present[:100], present)):
            numbers = parse_numbers(values, decimal_marks)
            return to_arrow(numbers.values) if numbers.invalid is None else text
    return text


def _match_all(text: pa.ChunkedArray, pattern: str) -> bool:
    return all(match_pattern(sample, pattern).all() for sample in (text[:100], text))


def _nest_columns(columns: dict[str, pa.Array]) -> dict[str, pa.Array]:
    """`columns` with those named `a.b` as the fields of a struct `a`, which is null where all of them are."""
    nested = {name: cells for name, cells in columns.items() if "." not in name}
    groups: dict[str, dict[str, pa.Array]] = {}
    for name, cells in columns.items():
        root, dot, rest = name.partition(".")
        if dot and rest and root not in nested:
            groups.setdefault(root, {})[rest] = cells
    for root, group in groups.items():
        if fields := _nest_columns(group):
            is_null = np.logical_and.reduce([np.asarray(cells.is_null()) for cells in fields.values()])
            nested[root] = pa.StructArray.from_arrays(list(fields.values()), list(fields), mask=pa.array(is_null))
    return nested
