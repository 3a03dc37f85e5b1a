"""Checks across a log's rows and columns, which all analyses share.

Every analysis treats a row as one event and adds up its amounts, so copies of rows, rows that stand for several events
and amounts in several currencies bias its results. Each is found from the values.
"""

from slatelab.engine.data.validation.aggregates import find_aggregation_question
from slatelab.engine.data.validation.currencies import find_currency_conflict
from slatelab.engine.data.validation.duplicates import check_duplicate_rows
from slatelab.engine.data.validation.sampling import check_sampled_rows

__all__ = ["check_duplicate_rows", "check_sampled_rows", "find_aggregation_question", "find_currency_conflict"]
