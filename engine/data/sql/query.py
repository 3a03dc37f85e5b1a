"""Run one SELECT in a private DuckDB that holds the given tables, and can reach no file, network or Python object."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from typing import Any

import duckdb
import pyarrow as pa

from slatelab.engine.data.arrow_types import flatten_table
from slatelab.engine.data.spool import Spool
from slatelab.engine.data.sql.inputs import iterate_typed_batches
from slatelab.engine.data.sql.join_audit import ROW_NUMBER_PREFIX, JoinAuditor
from slatelab.engine.data.sql.syntax import ColumnUsage, check_references, find_column_usage, format_query, parse_query
from slatelab.engine.data.tables import Table, attribute_diagnostics
from slatelab.scenarios.errors import InputError

_RESULT_BATCH_ROWS = 2**17
_CONFIGURATION: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "memory_limit": "512MB",  # Beyond it, DuckDB spills to `temp_directory`.
    "threads": 1,  # With more, sums of floats and the order of rows differ between runs.
}
_LOCKDOWN = "SET TimeZone = 'UTC'; SET enable_external_access = false; SET lock_configuration = true"


def run_query(sql: str, openers: Mapping[str, Callable[[], Table]], spool: Spool) -> Table:
    """The result of `sql`, with the diagnostics of its tables and joins. An invalid query raises InputError.

    Args:
        sql: One SELECT statement in DuckDB's dialect.
        openers: By name, a function that opens each table that it may read. None is called for an invalid query.
        spool: Holds the result, and DuckDB's temporary files.
    """
    try:
        with closing(
            duckdb.connect(config=_CONFIGURATION | {"temp_directory": str(spool.reserve_path())})
        ) as connection:
            connection.execute(_LOCKDOWN)
            root = parse_query(connection, sql)
            check_references(root, openers)
            tables = {name: open_table() for name, open_table in openers.items()}
            for name, table in tables.items():
                _load_table(connection, name, table, find_column_usage(root))
            auditor = JoinAuditor(connection, root)
            connection.sql(sql)  # It binds the names, so that errors quote the query as the user wrote it.
            relation = connection.sql(auditor.try_format_ordered_query() or format_query(connection, root))
            result = spool.store_batches(_iterate_result(relation))
            if not result.row_count:
                raise InputError("The query returns no rows.")
            result.diagnostics = [note for name, table in tables.items() for note in attribute_diagnostics(table, name)]
            result.diagnostics += auditor.describe_joins(result.row_count)
    except (duckdb.Error, pa.ArrowException, OSError, RecursionError) as error:
        raise InputError(f"The query failed. {error}") from None
    result.decimal_marks = "".join({mark for table in tables.values() for mark in table.decimal_marks})
    return result


def _load_table(connection: duckdb.DuckDBPyConnection, name: str, table: Table, usage: ColumnUsage) -> None:
    """Copy `table` into the database, so that the query and its audit can scan it any number of times."""
    quoted_name = '"' + name.replace('"', '""') + '"'
    if not table.row_count:
        raise InputError(f"The table {quoted_name} has no rows.")
    for index, batch in enumerate(iterate_typed_batches(table, usage)):
        connection.register("__slatelab_batch", batch)
        statement = f"INSERT INTO {quoted_name}" if index else f"CREATE TABLE {quoted_name} AS"
        connection.execute(f"{statement} FROM __slatelab_batch")
        connection.unregister("__slatelab_batch")
    table.close()


def _iterate_result(relation: duckdb.DuckDBPyRelation) -> Iterator[pa.Table]:
    for batch in relation.select("*").to_arrow_reader(_RESULT_BATCH_ROWS):  # A repeated name gets a suffix: id_1.
        table = flatten_table(pa.Table.from_batches([batch]))
        # `*` gives a nested field twice: as a column, and inside its struct.
        indices = {name: index for index, name in reversed(list(enumerate(table.column_names)))}
        yield table.select(sorted(index for name, index in indices.items() if not name.startswith(ROW_NUMBER_PREFIX)))
