"""What the joins of a query do to its rows: how many match, how many are repeated, and in which order they come out.

Each count is a query of its own, built from the user's syntax tree with a row number added to every table in it.
"""

from collections.abc import Iterator, Sequence
from itertools import count

import duckdb

from slatelab.engine.core.diagnostics import Diagnostic
from slatelab.engine.data.joins import describe_join
from slatelab.engine.data.sql.syntax import Node, format_query, iterate_nodes, list_visible_ctes, parse_query

ROW_NUMBER_PREFIX = "__slatelab_row_"
LOG_TABLE = "log"


class JoinAuditor:
    """Examines the joins of the query `root`, whose tables `connection` holds."""

    def __init__(self, connection: duckdb.DuckDBPyConnection, root: Node) -> None:
        self._connection, self._root = connection, root
        self._leaf_numbers = count()

    def try_format_ordered_query(self) -> str | None:
        """The query, sorted as the rows of the log are, if it is a plain join without an order of its own.

        A join otherwise returns its rows in any order, and a replay without times depends on theirs. The result may
        have further columns that start with ROW_NUMBER_PREFIX.
        """
        root = self._root
        if root["type"] != "SELECT_NODE" or root["from_table"]["type"] != "JOIN" or _merges_rows(root):
            return None
        has_order = any(modifier["type"] == "ORDER_MODIFIER" for modifier in root["modifiers"])
        has_unnest = any(node.get("function_name") == "unnest" for node, _ in iterate_nodes(root["select_list"]))
        if has_order or has_unnest:
            return None
        numbered = self._number_rows(root["from_table"])
        leaves = sorted(_iterate_leaves(numbered), key=lambda leaf: not _is_log(leaf))
        order = parse_query(self._connection, f"SELECT 1 ORDER BY {_format_row_numbers(leaves)}")["modifiers"]
        return self._try_format(root | {"from_table": numbered, "modifiers": order + root["modifiers"]})

    def describe_joins(self, result_row_count: int) -> list[Diagnostic]:
        """The diagnostics of each join that can be counted on its own, given the query's `result_row_count`."""
        diagnostics = []
        for select, ancestors in iterate_nodes(self._root):
            if select.get("type") == "SELECT_NODE" and select["from_table"]["type"] == "JOIN":
                scopes = (*ancestors, select)
                # After GROUP BY, DISTINCT or QUALIFY, only the repeats that reach the result count.
                row_limit = result_row_count if any(map(_merges_rows, scopes)) else None
                for join in _iterate_joins(self._number_rows(select["from_table"])):
                    diagnostics += self._describe_join(join, scopes, row_limit)
        return diagnostics

    def _describe_join(self, join: Node, scopes: Sequence[Node], row_limit: int | None) -> list[Diagnostic]:
        left, right = (list(_iterate_leaves(join[side])) for side in ("left", "right"))
        has_log_left, has_log_right = any(map(_is_log, left)), any(map(_is_log, right))
        is_reversed = has_log_right if has_log_left != has_log_right else join["join_type"] == "RIGHT"
        kept, kept_leaves, other = (join["right"], right, left[0]) if is_reversed else (join["left"], left, right[0])
        if join["join_type"] == "ANTI" or join["ref_type"] == "POSITIONAL" or _is_unnest(other["original"]):
            return []
        before = self._try_count("count(*)", kept, scopes)
        counts = f"count(DISTINCT ({_format_row_numbers(kept_leaves)})), count(*)"
        after = self._try_count(counts, join | {"join_type": "INNER"}, scopes)
        if not before or not after or not before[0]:
            return []
        row_count, (matched_count, pair_count) = before[0], after
        extra_count = 0 if join["join_type"] == "SEMI" else pair_count - matched_count
        if row_limit is not None:
            is_outer = join["join_type"] in ("FULL", "RIGHT" if is_reversed else "LEFT")
            extra_count = min(extra_count, row_limit - (row_count if is_outer else matched_count))
        if join["ref_type"] == "CROSS" and pair_count == matched_count == row_count:  # Such as a row of totals.
            return []
        name = other["original"].get("table_name", "")
        name = other["alias"] or "subquery" if name.casefold() in ("", LOG_TABLE) else name
        return describe_join(name, row_count, matched_count, extra_count)

    def _try_count(self, counts: str, from_table: Node, scopes: Sequence[Node]) -> tuple[int, ...] | None:
        """`counts` over `from_table`, under those conditions of the WHERE clause that concern only its tables."""
        select = parse_query(self._connection, f"SELECT {counts} WHERE true AND true")
        select |= {"from_table": from_table, "cte_map": {"map": _list_preceding_ctes(scopes)}}
        where = scopes[-1]["where_clause"]
        terms = [] if where is None else where["children"] if where["type"] == "CONJUNCTION_AND" else [where]
        select["where_clause"]["children"] += [
            each for each in terms if self._try_format(select | {"where_clause": each})
        ]
        try:
            return self._connection.sql(format_query(self._connection, select)).fetchall()[0]
        except duckdb.Error:  # Such as a join that refers to the row of an enclosing query.
            return None

    def _try_format(self, select: Node) -> str | None:
        """The SQL of `select`, if its names resolve."""
        try:
            self._connection.sql(sql := format_query(self._connection, select))
        except duckdb.Error:
            return None
        return sql

    def _number_rows(self, table: Node) -> Node:
        """The FROM clause `table`, with each leaf in a subquery that adds a row number. `original` keeps the leaf."""
        if table["type"] == "JOIN":
            return table | {side: self._number_rows(table[side]) for side in ("left", "right")}
        column = f"{ROW_NUMBER_PREFIX}{next(self._leaf_numbers)}"
        wrapper: Node = parse_query(self._connection, f"FROM (SELECT *, row_number() OVER () AS {column})")[
            "from_table"
        ]
        wrapper["subquery"]["node"]["from_table"] = table
        return wrapper | {"alias": table["alias"] or table.get("table_name", ""), "original": table, "column": column}


def _iterate_leaves(table: Node) -> Iterator[Node]:
    if table["type"] != "JOIN":
        yield table
        return
    for side in ("left", "right"):
        yield from _iterate_leaves(table[side])


def _iterate_joins(table: Node) -> Iterator[Node]:
    if table["type"] == "JOIN":
        for side in ("left", "right"):
            yield from _iterate_joins(table[side])
        yield table


def _format_row_numbers(leaves: Sequence[Node]) -> str:
    return ", ".join(leaf["column"] for leaf in leaves)


def _is_log(leaf: Node) -> bool:
    return bool(leaf["original"].get("table_name", "").casefold() == LOG_TABLE)


def _is_unnest(table: Node) -> bool:
    """Whether the leaf `table` expands the row beside it, which multiplies rows on purpose."""
    select = table.get("subquery", {}).get("node", {})
    return bool(
        table["type"] == "TABLE_FUNCTION" or select.get("from_table", {}).get("type") in ("EMPTY", "TABLE_FUNCTION")
    )


def _merges_rows(node: Node) -> bool:
    if node.get("type") != "SELECT_NODE":
        return False
    is_distinct = any(modifier["type"] == "DISTINCT_MODIFIER" for modifier in node["modifiers"])
    return bool(
        is_distinct or node["group_sets"] or node["qualify"] or node["aggregate_handling"] == "FORCE_AGGREGATES"
    )


def _list_preceding_ctes(scopes: Sequence[Node]) -> list[Node]:
    """The CTEs that the last of `scopes` can use, which exclude any that it is a part of."""
    return [entry for entry in list_visible_ctes(scopes) if not any(entry is scope for scope in scopes)]
