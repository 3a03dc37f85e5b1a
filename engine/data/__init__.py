"""Reading, parsing and validating users' logs: one reader for every analysis."""

from slatelab.engine.data.constraints import (
    ANY_NUMBER,
    NON_NEGATIVE,
    POSITIVE,
    PROBABILITY,
    PROPENSITY,
    WHOLE_NUMBER,
    ColumnConstraint,
)
from slatelab.engine.data.labels import EncodedLabels
from slatelab.engine.data.log import Log
from slatelab.engine.data.roles import TIME_SPEC, UNIT_SPEC, ColumnSpec
from slatelab.engine.data.rows import FeatureMatrix
from slatelab.engine.data.sources import (
    Join,
    JoinedSource,
    QuerySource,
    Source,
    Upload,
    open_log,
    open_table,
    suggest_join_keys,
)

__all__ = [
    "ANY_NUMBER",
    "NON_NEGATIVE",
    "POSITIVE",
    "PROBABILITY",
    "PROPENSITY",
    "TIME_SPEC",
    "UNIT_SPEC",
    "WHOLE_NUMBER",
    "ColumnConstraint",
    "ColumnSpec",
    "EncodedLabels",
    "FeatureMatrix",
    "Join",
    "JoinedSource",
    "Log",
    "QuerySource",
    "Source",
    "Upload",
    "open_log",
    "open_table",
    "suggest_join_keys",
]
