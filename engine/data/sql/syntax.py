"""A query's syntax tree, in the JSON form of DuckDB's own parser, and the check that it reads only the given tables."""

import json
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from duckdb import DuckDBPyConnection

from slatelab.scenarios.errors import InputError, format_unknown_name, quote_value

type Node = dict[str, Any]

_TABLE_FUNCTIONS = ("unnest", "range", "generate_series", "json_each", "json_tree")  # They only read their arguments.
_READING_NODES = {"SELECT_NODE", "SET_OPERATION_NODE", "RECURSIVE_CTE_NODE", "CTE_NODE"}
_SINGLE_SELECT_MESSAGE = "--sql takes one SELECT statement."


class ColumnUsage(NamedTuple):
    """The case-folded names by which a query could refer to a column or a struct."""

    names: set[str]
    key_names: set[str]  # Those in the conditions of its joins.
    needs_all: bool  # Whether it could read a column that it does not name, as `*` and a natural join do.


def parse_query(connection: DuckDBPyConnection, sql: str) -> Node:
    """The root node of `sql`, parsed by `connection`. Anything but one SELECT raises InputError."""
    document = json.loads(connection.execute("SELECT json_serialize_sql(?)", [sql]).fetchall()[0][0])
    if document["error"] and document["error_type"] == "parser":
        raise InputError(f"The query is not valid SQL: {document['error_message']}.")
    if document["error"] or len(document["statements"]) != 1:
        raise InputError(_SINGLE_SELECT_MESSAGE)
    root: Node = document["statements"][0]["node"]
    return root


def format_query(connection: DuckDBPyConnection, root: Node) -> str:
    """The SQL of `root`: the inverse of `parse_query`."""
    document = json.dumps({"error": False, "statements": [{"node": root, "named_param_map": []}]})
    return str(connection.execute("SELECT json_deserialize_sql(?)", [document]).fetchall()[0][0])


def iterate_nodes(tree: Any, ancestors: tuple[Node, ...] = ()) -> Iterator[tuple[Node, tuple[Node, ...]]]:
    """Each node of `tree` with its ancestors, outermost first."""
    if isinstance(tree, dict):
        yield tree, ancestors
        tree, ancestors = list(tree.values()), (*ancestors, tree)
    for child in tree if isinstance(tree, list) else ():
        yield from iterate_nodes(child, ancestors)


def list_visible_ctes(scopes: Collection[Node]) -> list[Node]:
    """The entries of the WITH clauses of `scopes`. Of two with one name, the later scope's is kept."""
    entries = (entry for scope in scopes if "cte_map" in scope for entry in scope["cte_map"]["map"])
    return list({entry["key"].casefold(): entry for entry in entries}.values())


def check_references(root: Node, table_names: Collection[str]) -> None:
    """Raise InputError if `root` changes anything, or reads anything but `table_names` and its own CTEs."""
    for node, ancestors in iterate_nodes(root):
        node_type = node.get("type")
        if node_type == "SHOW_REF" or ("cte_map" in node and node_type not in _READING_NODES):
            raise InputError(_SINGLE_SELECT_MESSAGE)
        if node_type == "BASE_TABLE":
            known = [*table_names, *(entry["key"] for entry in list_visible_ctes(ancestors))]
            name = ".".join(node["qualified_name"]["path"])
            if name.casefold() not in map(str.casefold, known):
                raise InputError(f"{format_unknown_name('table', name, known)} Add a file with --table NAME=PATH.")
        if (
            node_type == "TABLE_FUNCTION"
            and (name := node["function"]["function_name"]).lower() not in _TABLE_FUNCTIONS
        ):
            raise InputError(
                f"The query calls {quote_value(name)}, but may read only its tables. Add a file with --table NAME=PATH."
            )


def find_column_usage(root: Node) -> ColumnUsage:
    """How the query `root` refers to columns."""
    joins = [node for node, _ in iterate_nodes(root) if node.get("type") == "JOIN"]
    conditions = [join | {"left": None, "right": None} for join in joins]
    return ColumnUsage(_list_identifiers(root), _list_identifiers(conditions), _uses_unnamed_columns(root))


def _list_identifiers(tree: Any) -> set[str]:
    nodes = (node for node, _ in iterate_nodes(tree))
    return {name.casefold() for node in nodes for name in node.get("column_names") or node.get("using_columns") or ()}


def _uses_unnamed_columns(root: Node) -> bool:
    nodes = [node for node, _ in iterate_nodes(root)]
    tables = [node for node in nodes if node.get("type") == "BASE_TABLE"]
    aliases = {(table["alias"] or table["table_name"]).casefold() for table in tables}
    return any(table["column_name_alias"] for table in tables) or any(
        node.get("type") in ("STAR", "POSITIONAL_REFERENCE", "PIVOT")
        or node.get("ref_type") == "NATURAL"
        or (node.get("type") == "COLUMN_REF" and node["column_names"][-1].casefold() in aliases)  # A whole row.
        for node in nodes
    )
