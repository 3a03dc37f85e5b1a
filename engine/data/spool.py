"""Storage for rows that can be read only once, in order: parsed text, a query's result or an Arrow stream."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain, count, groupby
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir

import pyarrow as pa

from slatelab.engine.data import constraints
from slatelab.engine.data.parquet import ParquetTable, open_parquet
from slatelab.engine.data.stacking import Part, StackedTable
from slatelab.engine.data.tables import MemoryTable, Table
from slatelab.scenarios.errors import InputError

MAX_MEMORY_BYTES = 2**28
_ROW_GROUP_BYTES = 2**25


class Spool:
    """Holds the tables of one log: MAX_MEMORY_BYTES in memory, and the rest as Parquet in a private directory.

    Args:
        may_spill: If False, nothing is written to disk, and the tables need no `close`.
    """

    def __init__(self, may_spill: bool = True) -> None:
        self.may_spill = may_spill
        # Opening is slow for a wide file, and a process may hold only so many files open.
        self._open_parquet = lru_cache(64)(open_parquet)
        self._memory_bytes = 0
        self._directory: TemporaryDirectory[str] | None = None
        self._file_numbers = count()

    def close(self) -> None:
        """Close the Parquet files, and delete the directory."""
        self._open_parquet.cache_clear()
        if self._directory:
            self._directory.cleanup()

    def reserve_path(self) -> Path:
        """An unused path in the private directory."""
        self._directory = self._directory or TemporaryDirectory(prefix="slatelab-log-", ignore_cleanup_errors=True)
        return Path(self._directory.name, str(next(self._file_numbers)))

    def open_parquet_table(self, file: Path | bytes) -> Table:
        """The table of the Parquet `file`, which is a path or the file's content."""
        return ParquetTable(file, self._open_parquet)

    def store_batches(self, batches: Iterable[pa.Table]) -> Table:
        """The concatenation of `batches`, whose schemas may differ."""
        runs = groupby(_limit_rows(batches), lambda batch: batch.schema)
        tables = [self._store_run(run) for _, run in runs] or [MemoryTable(pa.table({}))]
        return tables[0] if len(tables) == 1 else StackedTable([Part("", table, {}) for table in tables])

    def _store_run(self, batches: Iterator[pa.Table]) -> Table:
        buffered, size = [], 0
        for batch in batches:
            buffered.append(batch)
            size += batch.nbytes
            if self.may_spill and self._memory_bytes + size > MAX_MEMORY_BYTES:
                return self._write_run(batch.schema, chain((buffered.pop(0) for _ in range(len(buffered))), batches))
        self._memory_bytes += size
        return MemoryTable(pa.concat_tables(buffered))

    def _write_run(self, schema: pa.Schema, batches: Iterator[pa.Table]) -> Table:
        from pyarrow.parquet import ParquetWriter

        path = self.reserve_path()
        with ParquetWriter(path, schema, compression="lz4", use_dictionary=False, write_statistics=False) as writer:
            for row_group in _merge_batches(batches):
                try:
                    writer.write_table(row_group)
                except OSError as error:
                    raise InputError(
                        f"The log could not be copied to {gettempdir()}: {error}. Set TMPDIR to a larger disk."
                    ) from None
        return self.open_parquet_table(path)


def _limit_rows(batches: Iterable[pa.Table]) -> Iterator[pa.Table]:
    row_count = 0
    for batch in batches:
        row_count += len(batch)
        constraints.check_row_count(row_count)
        yield batch


def _merge_batches(batches: Iterable[pa.Table]) -> Iterator[pa.Table]:
    merged, size = [], 0
    for batch in batches:
        merged.append(batch)
        if (size := size + batch.nbytes) >= _ROW_GROUP_BYTES:
            yield pa.concat_tables(merged)
            merged, size = [], 0
    if merged:
        yield pa.concat_tables(merged)
