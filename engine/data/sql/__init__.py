"""Run a user's query over the tables of a log. Importing this package loads DuckDB."""

from slatelab.engine.data.sql.query import run_query

__all__ = ["run_query"]
