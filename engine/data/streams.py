"""Read any Arrow stream: a polars frame, a DuckDB relation, an ADBC cursor, or the batches of a warehouse's client."""

from collections.abc import Iterable, Iterator
from typing import Any, Protocol

import pyarrow as pa

from slatelab.engine.data.arrow_types import flatten_table
from slatelab.engine.data.spool import Spool
from slatelab.engine.data.tables import Table
from slatelab.scenarios.errors import InputError


class ArrowExporter(Protocol):
    """An object that implements Arrow's PyCapsule interface for streams."""

    def __arrow_c_stream__(self, requested_schema: object = None) -> object: ...


class ArrowCursor(Protocol):
    """An ADBC cursor that has executed a query."""

    def fetch_record_batch(self) -> Any: ...


type ArrowSource = ArrowExporter | ArrowCursor | Iterable[ArrowExporter]


def is_arrow_stream(source: object) -> bool:
    """Whether `source` is an ArrowExporter or an ArrowCursor."""
    return hasattr(source, "__arrow_c_stream__") or hasattr(source, "fetch_record_batch")


def read_stream(source: ArrowSource, spool: Spool) -> Table:
    """Read `source` once, into `spool`. Anything that is not Arrow data raises InputError."""
    try:
        return spool.store_batches(flatten_table(pa.Table.from_batches([batch])) for batch in _iterate_batches(source))
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"The Arrow stream cannot be read: {error}") from None


def _iterate_batches(source: Any) -> Iterator[pa.RecordBatch]:
    is_collection = isinstance(source, Iterable) and not is_arrow_stream(source)
    for stream in source if is_collection else [source]:
        if not is_arrow_stream(stream):
            raise InputError(
                f"A log is a path, several paths, a pandas frame or an Arrow stream, not this {type(source).__name__}."
            )
        is_exporter = hasattr(stream, "__arrow_c_stream__")
        yield from pa.RecordBatchReader.from_stream(stream) if is_exporter else stream.fetch_record_batch()
