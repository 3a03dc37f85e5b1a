"""Parse JSON Lines, or one JSON list of objects. Nested objects become columns such as `user.country`.

Arrow's parser is fast, but allocates a cell for every key in every row, and recurses without a limit. So it only gets
blocks under a schema that has been checked, and Python's parser takes any block that does not fit that schema.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import batched, chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from slatelab.engine.data import constraints
from slatelab.engine.data.arrow_types import flatten_table, has_rounded_integers, iterate_leaf_fields
from slatelab.engine.data.constraints import PARQUET_ADVICE, check_size
from slatelab.engine.data.formats.dsjson import DsjsonConverter, Record, is_dsjson
from slatelab.engine.data.formats.text_blocks import count_lines
from slatelab.engine.data.spool import Spool
from slatelab.engine.data.tables import LINE_COLUMN, FileTable, Table
from slatelab.scenarios.errors import InputError

MAX_DEPTH = 100
_FIRST_BLOCK_BYTES, _BLOCK_BYTES = 2**15, 2**20
_BATCH_RECORDS = 2**14
# The limit on rows × columns. A file with every key in every row has less than 0.2 cells per byte.
_FREE_CELLS, _MAX_CELLS_PER_BYTE = 20_000_000, 4
_SAME_KEYS_ADVICE = "Give every line the same keys, and store ids as values and not as keys."


def read_json(blocks: Iterator[bytes], spool: Spool) -> Table:
    """Parse the JSON in the `blocks` of whole lines into `spool`. Vowpal Wabbit's DSJSON gets the columns of a log."""
    first, parser = next(blocks), _JsonParser()
    blocks, converter = chain([first], blocks), None
    if re.match(rb"\s*\[", first):
        batches = parser.convert_records(parser.iterate_list_records(blocks))
    elif is_dsjson(first):
        converter = DsjsonConverter()
        batches = parser.convert_records(converter.convert_events(chain.from_iterable(map(parser.parse_lines, blocks))))
    else:
        batches = map(parser.parse_block, _split_blocks(blocks))
    body = spool.store_batches(batches)
    hidden = {LINE_COLUMN, *(converter.list_unused_columns() if converter else ())}
    # An object that is null in some rows is no column beside its own fields.
    parents = {name[: dot.start()] for name in body.column_names for dot in re.finditer(r"\.", name)}
    hidden |= {name for name in parents.intersection(body.column_names) if pa.types.is_null(body.get_arrow_type(name))}
    table = FileTable(body, {name: name for name in body.column_names if name not in hidden})
    table.decimal_marks = "." * parser.has_stringified_numbers
    table.diagnostics = converter.list_notes() if converter else []
    return table


class _JsonParser:
    """Parses the consecutive blocks of one file, which share the limits on columns and on empty cells."""

    def __init__(self) -> None:
        self.has_stringified_numbers = False
        self._line_count = self._byte_count = self._row_count = 0
        self._column_names: set[str] = set()
        self._schema: pa.Schema | None = None  # That of the checked blocks so far, with its structs.
        self._has_sparse_lists = False

    def parse_block(self, block: bytes) -> pa.Table:
        """The rows of a `block` of JSON Lines."""
        if (table := self._try_parse_with_arrow(block)) is not None:
            return table
        table = self._build_batch(list(self.parse_lines(block)))
        with suppress(pa.ArrowException):  # Arrow requires one type for each key.
            if not self._has_sparse_lists and len(table) * table.num_columns <= _MAX_CELLS_PER_BYTE * len(block):
                options = pa.json.ReadOptions(block_size=len(block) + 1)
                schema = pa.schema(map(_keep_times_as_text, pa.json.read_json(pa.BufferReader(block), options).schema))
                previous, self._schema = self._schema or schema, schema
                self._schema = pa.unify_schemas([previous, schema], promote_options="permissive")
        return table

    def parse_lines(self, block: bytes) -> Iterator[Record]:
        """Each object in a `block` of JSON Lines, after its line number."""
        self._byte_count += len(block)
        for text in block.splitlines():
            self._line_count += 1
            document = _load_json(text, self._line_count) if text.strip() else []
            for record in document if isinstance(document, list) else [document]:
                yield self._line_count, _require_object(record, self._line_count)

    def iterate_list_records(self, blocks: Iterable[bytes]) -> Iterator[Record]:
        """Each object of the list that is in `blocks`, after its position."""
        text = bytearray()
        for block in blocks:
            text += block
            check_size(len(text), constraints.MAX_TEXT_BYTES, "bytes of text", PARQUET_ADVICE)
        self._byte_count = len(text)
        for position, record in enumerate(_load_json(text, 1), 1):
            yield position, _require_object(record, position)

    def convert_records(self, records: Iterable[Record]) -> Iterator[pa.Table]:
        """`records` in batches."""
        return map(self._build_batch, batched(records, _BATCH_RECORDS, strict=False))

    def _try_parse_with_arrow(self, block: bytes) -> pa.Table | None:
        if self._schema is None:
            return None
        line_count = count_lines(block)
        list_field_count = sum(_count_fields(field.type) for field in iterate_leaf_fields(self._schema))
        cell_count = line_count * len(self._column_names)
        cell_count += list_field_count and list_field_count * (block.count(b"{") + block.count(b"null"))
        if cell_count > _FREE_CELLS:
            return None
        try:
            table = pa.json.read_json(
                pa.BufferReader(block),
                pa.json.ReadOptions(block_size=len(block) + 1),
                pa.json.ParseOptions(self._schema, unexpected_field_behavior="error"),
            )
        except pa.ArrowException:
            return None
        table = flatten_table(table)
        # Arrow reads an integer as a float if it exceeds 64 bits, or shares its column with a fraction.
        is_exact = len(table) == line_count and not any(map(has_rounded_integers, table.columns))
        if not is_exact or len(set(table.column_names)) < table.num_columns:
            return None
        self._byte_count += len(block)
        self._line_count += line_count
        self._check_density(line_count)
        return table.append_column(LINE_COLUMN, pa.array(np.arange(-line_count, 0) + self._line_count + 1))

    def _build_batch(self, records: Sequence[Record]) -> pa.Table:
        columns: dict[str, dict[int, Any]] = defaultdict(dict)  # The values of each column, by row.
        for row, (_, record) in enumerate(records):
            for name, value in _flatten_record(record):
                columns[name][row] = value
            check_size(len(columns), constraints.MAX_COLUMNS, "columns", _SAME_KEYS_ADVICE)
        self._column_names.update(columns)
        self._check_density(len(records))
        arrays = {
            name: _scatter_values(self._convert_values(list(cells.values())), list(cells), len(records))
            for name, cells in columns.items()
        }
        return pa.table(arrays | {LINE_COLUMN: pa.array([line for line, _ in records], pa.int64())})

    def _check_density(self, added_row_count: int) -> None:
        self._row_count += added_row_count
        column_count = len(self._column_names)
        check_size(column_count, constraints.MAX_COLUMNS, "columns", _SAME_KEYS_ADVICE)
        if self._row_count * column_count > _FREE_CELLS + _MAX_CELLS_PER_BYTE * self._byte_count:
            raise InputError(
                f"The first {self._row_count:,} rows have {column_count:,} distinct keys, and each row has few of "
                f"them. {_SAME_KEYS_ADVICE}"
            )

    def _convert_values(self, values: list[Any]) -> pa.Array:
        """`values` in their own type, or as text if they have several or do not fit in 64 bits."""
        types = set(map(type, values)) - {type(None)}
        is_sparse = bool(types & {list, dict}) and _are_lists_sparse(values)
        self._has_sparse_lists |= is_sparse
        if (len(types) < 2 or types == {int, float}) and not is_sparse:
            with suppress(pa.ArrowException, OverflowError, TypeError):
                return pa.array(values)
        self.has_stringified_numbers = True
        texts = (str(value).lower() if isinstance(value, bool) else str(value) for value in values)
        return pa.array([None if value is None else text for value, text in zip(values, texts, strict=True)])


def _split_blocks(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """Small blocks, since one unexpected value sends a whole block to the slower parser, as it does the first."""
    size = _FIRST_BLOCK_BYTES
    for block in blocks:
        start = 0
        while start < len(block):
            stop = block.find(b"\n", start + size) + 1 or len(block)
            yield block[start:stop]
            start, size = stop, _BLOCK_BYTES


def _load_json(text: bytes | bytearray, first_line: int) -> Any:
    try:
        return json.loads(text)
    except RecursionError:
        raise _create_depth_error(first_line) from None
    except ValueError as error:
        error_line = first_line + getattr(error, "lineno", 1) - 1
        raise InputError(f"Line {error_line} is not valid JSON: {getattr(error, 'msg', 'too large')}.") from None


def _create_depth_error(line: int) -> InputError:
    return InputError(f"Row {line} has JSON that is nested more than {MAX_DEPTH} levels deep.")


def _require_object(record: object, line: int) -> dict[str, Any]:
    if not isinstance(record, dict):
        raise InputError(f"Row {line} is not a JSON object of column names and values.")
    level: list[Any] = [record]
    for _ in range(MAX_DEPTH):
        children = (each.values() if type(each) is dict else each for each in level)
        if not (level := [child for child in chain.from_iterable(children) if type(child) in (dict, list)]):
            return record
    raise _create_depth_error(line)


def _flatten_record(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flatten_record(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _scatter_values(values: pa.Array, rows: list[int], row_count: int) -> pa.Array:
    """An array of `row_count` cells with `values` in the ascending `rows`, and nulls in the others."""
    indices = np.full(row_count, -1, np.int32)
    indices[rows] = np.arange(len(rows))
    return values.take(pa.array(indices, mask=indices < 0))


def _are_lists_sparse(values: list[Any]) -> bool:
    """Whether the objects inside the lists `values` have so many distinct keys that most cells would be empty."""
    paths: set[tuple[str, ...]] = set()
    pending: list[tuple[tuple[str, ...], Any]] = [((), values)]
    element_count = value_count = 0
    while pending:
        path, value = pending.pop()
        paths.add(path)
        value_count += 1
        if isinstance(value, dict):
            pending += [((*path, key), child) for key, child in value.items()]
        elif isinstance(value, list):
            element_count += len(value)
            pending += [(path, child) for child in value if isinstance(child, dict | list)]
    return element_count * len(paths) > 100 * (value_count + element_count)


def _keep_times_as_text(field: pa.Field) -> pa.Field:
    """Python's parser leaves times as text, and a column must be spelled alike in every block."""
    if pa.types.is_struct(field.type):
        return field.with_type(pa.struct(map(_keep_times_as_text, field.type)))
    if pa.types.is_list(field.type):
        return field.with_type(pa.list_(_keep_times_as_text(field.type.value_field)))
    return field.with_type(pa.string()) if pa.types.is_timestamp(field.type) else field


def _count_fields(kind: pa.DataType) -> int:
    """The number of fields that are nested in `kind`, at any depth."""
    return sum(1 + _count_fields(kind.field(index).type) for index in range(kind.num_fields))
