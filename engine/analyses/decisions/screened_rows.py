"""The optimism of a saved policy's estimate on rows that it was trained or chosen on, and how such rows are found.

Fitting d parameters to the noise of a log raises an estimate on that log by up to about √d standard errors (Scheffé
1953), and choosing among m fits adds 2 log m to d. If a log holds only the share f of those rows, d shrinks to f d. The
unfavorable end of each interval is moved by that much, so a gain that is only fitted noise is not called better.

f comes from a bottom-k sketch: the policy's file keeps the smallest hashes of its log's distinct rows, which are a
uniform sample of them. Rows that are equal by chance raise f, which is safe. Without a usable sketch f is 1.
"""

import math
from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from slatelab.engine.analyses.decisions.fitting import get_chunk_rows
from slatelab.engine.analyses.decisions.ranking.reader import combine_hashes
from slatelab.engine.analyses.decisions.schema import LogSchema
from slatelab.engine.arrays import Array, Ints
from slatelab.engine.core.diagnostics import create_warning
from slatelab.engine.data import Log
from slatelab.engine.policies.off_policy.linear import RowSketch
from slatelab.engine.policies.off_policy.scorer import TrainedPolicy
from slatelab.scenarios.screening import MAX_TRAINED_CANDIDATES

_SELECTION_PARAMETERS = 2 * math.log(MAX_TRAINED_CANDIDATES)
_HASHES_PER_PARAMETER = 3  # An overlap that no hash reveals then rarely costs more than one standard error.
_MAX_HASHES = 4096
_MAX_HASHED_FEATURES = 8
_DROPPED_BITS = 20  # Of 63. The rest are exact in any JSON reader.
_MANTISSA_LEVELS = 256  # Numbers are hashed to about three digits, which another export's rounding rarely changes.
_LABEL = "Hashing the rows"


def sketch_rows(log: Log, schema: LogSchema, features: Sequence[str]) -> RowSketch:
    """The sketch of the rows of `log` that `schema` keeps, by the most varied of `features`."""
    hashed = sorted(features, key=lambda column: -log.profile[column].distinct_count)[:_MAX_HASHED_FEATURES]
    has_days = schema.time is not None

    def list_smallest(rows: Log) -> Ints:
        return np.unique(_hash_rows(schema, hashed, has_days, rows))[:_MAX_HASHES].copy()

    chunks = log.map_chunks(list_smallest, get_chunk_rows(log, schema), _LABEL)
    hashes = reduce(lambda first, second: np.union1d(first, second)[:_MAX_HASHES], chunks)
    return RowSketch(features=hashed, has_days=has_days, hashes=hashes.tolist())


def attach_sketch(policy: TrainedPolicy, sketch: RowSketch) -> TrainedPolicy:
    """`policy` with as much of `sketch` as its number of parameters calls for."""
    count = math.ceil(_HASHES_PER_PARAMETER * (policy.parameter_count + _SELECTION_PARAMETERS))
    return policy.model_copy(update={"screened_rows": sketch.model_copy(update={"hashes": sketch.hashes[:count]})})


def estimate_optimism(log: Log, schema: LogSchema) -> dict[int, float]:
    """In standard errors, by index into the target policies of `schema`. Each entry adds to `log.diagnostics`."""
    optimism = {}
    for name, saved in schema.saved_policies.items():
        if (share := _measure_overlap(log, schema, saved.content.screened_rows)) != 0:
            parameter_count = saved.content.parameter_count + _SELECTION_PARAMETERS
            optimism[schema.target_names.index(name)] = math.sqrt((share or 1) * parameter_count)
            log.diagnostics.append(create_warning("decisions.screened_rows", name=name, share=share))
    return optimism


def _measure_overlap(log: Log, schema: LogSchema, sketch: RowSketch | None) -> float | None:
    """The share of the rows of `sketch` that `log` holds, or None if that cannot be told."""
    if not sketch or not all(map(log.find_column, sketch.features)) or (sketch.has_days and not schema.time):
        return None
    hash_rows = partial(_hash_rows, schema, list(map(log.get_column, sketch.features)), sketch.has_days)
    hashes = np.array(sketch.hashes)

    def find_hashes(rows: Log) -> Array:
        return np.isin(hashes, (found := hash_rows(rows))[found <= hashes.max()])

    return float(reduce(np.logical_or, log.map_chunks(find_hashes, get_chunk_rows(log, schema), _LABEL)).mean())


def _hash_rows(schema: LogSchema, features: Sequence[str], has_days: bool, rows: Log) -> Ints:
    """A hash of the action, the `features` and perhaps the day, for each shown row of `rows` that `schema` keeps."""
    outcomes = schema.read_outcomes(rows)
    keys = [
        *(_read_key(rows, column) for column in features),
        *([outcomes["day"].astype(np.int64)] if has_days else []),
    ]
    hashes = reduce(combine_hashes, keys, rows.read_hashes(rows.roles["action"])) >> _DROPPED_BITS
    is_shown, kept = schema.read_shown_mask(rows), schema.select_kept_rows(outcomes)
    return hashes[kept] if is_shown is None else hashes[kept][is_shown[kept]]


def _read_key(rows: Log, column: str) -> Ints:
    if rows.get_column_type(column) != "number":
        return rows.read_hashes(column, needed=False)
    mantissa, exponent = np.frexp(np.nan_to_num(rows.read_valid_numbers(column)))
    return np.asarray(np.round(mantissa * _MANTISSA_LEVELS).astype(np.int64) + 4 * _MANTISSA_LEVELS * exponent)
