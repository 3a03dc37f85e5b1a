"""Reduce the many Arrow types that databases and Parquet writers produce to those that the parsers read."""

import uuid
from collections.abc import Iterable, Iterator
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_TICKS_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
_SECONDS_PER_DAY, _DAYS_PER_MONTH = 86_400, 30  # SQL's rule for the length of an interval.
_PLAIN_TYPES = {pa.string_view(): pa.string(), pa.binary_view(): pa.binary(), pa.float16(): pa.float32()}
_INTERVAL_LAYOUT = np.dtype([("months", "i4"), ("days", "i4"), ("nanoseconds", "i8")])


def simplify_cells(cells: pa.Array | pa.ChunkedArray) -> pa.ChunkedArray:
    """`cells` with durations in seconds, UUIDs and unions as text, and no extension, view or run-end types."""
    chunks = cells.chunks if isinstance(cells, pa.ChunkedArray) else [cells]
    return pa.chunked_array([_simplify_array(chunk) for chunk in chunks or [pa.nulls(0, cells.type)]])


def flatten_table(table: pa.Table) -> pa.Table:
    """`table` with the fields of structs as columns such as `user.country`, and with `simplify_cells` applied."""
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    return pa.table(list(map(simplify_cells, table.columns)), table.column_names)


def iterate_leaf_fields(fields: Iterable[pa.Field]) -> Iterator[pa.Field]:
    """`fields` with each struct replaced by its own fields, named as in `flatten_table`."""
    for field in fields:
        yield from iterate_leaf_fields(field.flatten()) if pa.types.is_struct(field.type) else [field]


def unify_types(types: Iterable[pa.DataType]) -> pa.DataType:
    """The type that holds the values of all `types`, such as float for integers and floats. Failing that, text."""
    with suppress(pa.ArrowException):
        schemas = [pa.schema({"column": each}) for each in dict.fromkeys([pa.null(), *types])]
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    return pa.string()


def format_floats(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Floating-point `cells` as text. A whole number that the type holds exactly has no exponent: never 1e+15."""
    max_exact = 2.0 ** (53 if cells.type == pa.float64() else 24)
    numbers = cells.cast(pa.float64())
    is_whole = pc.and_(pc.equal(pc.floor(numbers), numbers), pc.less_equal(pc.abs(numbers), max_exact))
    integers = pc.if_else(is_whole, numbers, None).cast(pa.int64()).cast(pa.string())
    return pc.coalesce(integers, pc.if_else(is_whole, None, cells).cast(pa.string()))


def has_rounded_integers(cells: pa.Array | pa.ChunkedArray) -> bool:
    """Whether `cells` are floats of which some are too large to tell consecutive integers apart."""
    return pa.types.is_floating(cells.type) and (pc.max(pc.abs(cells)).as_py() or 0) >= 2**53


def _simplify_array(array: pa.Array) -> pa.Array:
    kind = array.type
    if kind == pa.uuid() or getattr(kind, "type_name", "") == "uuid":
        return pa.array([value and str(uuid.UUID(bytes=value)) for value in array.storage.to_pylist()], pa.string())
    if isinstance(kind, pa.BaseExtensionType):  # Such as PostgreSQL's NUMERIC, which is exact text.
        return _simplify_array(array.storage)
    if pa.types.is_run_end_encoded(kind):
        return _simplify_array(pc.run_end_decode(array))
    if pa.types.is_union(kind):
        return pa.array([None if value is None else str(value) for value in array.to_pylist()], pa.string())
    if (plain_type := _replace_rare_types(kind)) != kind:
        return array.cast(plain_type)
    if pa.types.is_duration(kind):
        return pc.divide(array.cast(pa.int64()).cast(pa.float64(), safe=False), _TICKS_PER_SECOND[kind.unit])
    if kind == pa.month_day_nano_interval():  # Arrow has no kernel that reads its fields.
        parts = np.frombuffer(array.buffers()[1] or b"", _INTERVAL_LAYOUT, array.offset + len(array))[array.offset :]
        days = parts["months"] * float(_DAYS_PER_MONTH) + parts["days"]
        return pa.array(days * _SECONDS_PER_DAY + parts["nanoseconds"] / 1e9, mask=np.asarray(array.is_null(), bool))
    return array


def _replace_rare_types(kind: pa.DataType) -> pa.DataType:
    """`kind` without the types that few of Arrow's kernels accept, at any depth."""
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_replace_rare_types(field.type)) for field in kind])
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, _replace_rare_types(kind.value_type), kind.ordered)
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        value_type = _replace_rare_types(kind.value_type)
        return kind if value_type == kind.value_type else pa.large_list(value_type)
    return _PLAIN_TYPES.get(kind, kind)
