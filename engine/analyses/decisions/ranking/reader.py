"""Reading a ranking log into partitions of whole requests.

Beside the columns of `LogSchema.read_outcomes` and `read_ranker_scores`, a partition has:

    "request", "item"   hashes of their ids
    "context"           a hash of the item and its query or, without that role, its scores
    "order"             the position, or NaN
    "row"               the index in the log
    "logger_score", "is_randomized", ("feature", name)      as far as the log has them

Rows are stored as they come, and `order_requests` sorts a partition whenever it is used.
"""

import math
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
import pandas as pd

from slatelab.engine.analyses.decisions.decision_log import DecisionLog
from slatelab.engine.analyses.decisions.episodes import (
    InvalidRowsError,
    compute_steps,
    read_role_probabilities,
    report_invalid_rows,
    select_kept_episodes,
)
from slatelab.engine.analyses.decisions.fitting import RewardModelInfo, get_chunk_rows
from slatelab.engine.analyses.decisions.rankers import read_ranker_scores, reject_repeats
from slatelab.engine.analyses.decisions.scan import SpareColumnScan
from slatelab.engine.analyses.decisions.schema import LogSchema, read_shown_positions
from slatelab.engine.arrays import Array, Floats, Ints
from slatelab.engine.core.diagnostics import create_note
from slatelab.engine.data import Log
from slatelab.engine.data.partitions import Fragment, Partition, PartitionStore, select_rows
from slatelab.engine.ope.accumulators import SumAccumulator
from slatelab.engine.ope.ranking.requests import RankedRequests
from slatelab.engine.policies.off_policy.linear import read_feature
from slatelab.scenarios.errors import InputError, quote_value

MAX_REQUEST_ITEMS = 10_000
_MAX_RANDOM_PROPENSITY = 0.5  # A request in which any probability is at most this was drawn at random.


def read_rankings(
    log: Log, schema: LogSchema, store: PartitionStore, trains: bool, scan: SpareColumnScan | None
) -> tuple[DecisionLog, SumAccumulator]:
    """`read_decisions` for a `schema` that uses a click model. Spare features are stored only if it `trains`."""
    names = schema.features if trains or schema.are_features_declared else ()
    features = {name: log.get_column_type(name) != "number" for name in names}
    writer, sums = store.writer, SumAccumulator()

    def read_range(rows: Log) -> list[Fragment]:
        columns = _read_rows(rows, schema)
        columns |= {
            ("feature", name): read_feature(rows, name, has_labels, False) for name, has_labels in features.items()
        }
        return writer.split_rows(columns | (scan.read_columns(rows, columns) if scan else {}), columns["request"])

    for fragments in log.map_chunks(read_range, get_chunk_rows(log, schema), "Reading the log"):
        store.add_fragments(fragments)
    outputs = store.map_partitions(partial(_check_requests, schema, log.roles, scan), "Checking the requests")
    for output in report_invalid_rows(log, outputs):
        sums.merge(output)
    totals = sums.totals
    if not totals["requests"]:
        raise schema.create_empty_error()
    empty_count = int(totals["empty requests"])
    diagnostics = [create_note("decisions.empty_requests", request_count=empty_count)] * bool(empty_count)
    action_count = round(totals["rows"] / totals["requests"])
    return DecisionLog(schema, action_count, RewardModelInfo(), math.inf, diagnostics=diagnostics), sums


def order_requests(rows: Partition, schema: LogSchema) -> Partition:
    """The `rows` of the requests that show an item and that `schema` keeps, in the order of RankedRequests."""
    return _select_requests(rows, _sort_rows(rows).order, schema)


def build_requests(rows: Partition, schema: LogSchema, features: Floats | None = None) -> RankedRequests:
    """The result of `order_requests` under `schema` as the estimators' input, with these encoded `features`."""
    count, noise = len(rows["step"]), (combine_hashes(rows["request"], rows["item"]) % 2**52 + 0.5) / 2**52
    scores = [rows.get(("score", name), noise) for name in schema.rankers]  # The uniform ranker has no column.
    is_randomized = np.zeros(count, bool)
    if "is_randomized" in rows:
        starts = np.flatnonzero(rows["step"] == 0)
        is_randomized = np.logical_or.reduceat(rows["is_randomized"], starts).repeat(np.diff(starts, append=count))
    return RankedRequests(
        step=rows["step"],
        position=rows["order"],
        reward=rows["reward"],
        scores=np.array(scores).reshape(-1, count).T,
        logger_score=rows.get("logger_score"),
        features=np.empty((count, 0)) if features is None else features,
        context=rows["context"],
        cluster=rows.get("cluster", rows["request"]),
        noise=noise,
        is_randomized=is_randomized,
        sample_weight=rows.get("sample_weight", np.ones(count)),
    )


def _read_rows(rows: Log, schema: LogSchema) -> Partition:
    roles, position = rows.roles, read_shown_positions(rows)
    is_shown = ~np.isnan(position)
    columns = schema.read_outcomes(rows) | read_ranker_scores(rows, schema, is_shown)
    columns |= {"request": rows.read_hashes(roles["slate_id"]), "item": rows.read_hashes(roles["action"])}
    columns |= {"order": position, "row": rows.start_row + np.arange(rows.row_count)}
    columns.pop("period", None)
    if schema.cluster_column:  # Unlike codes, hashes do not depend on the order of the rows.
        ids = rows.read_ids(schema.cluster_column, needed=False)
        hashes = ids if rows.is_long else rows.read_hashes(schema.cluster_column, needed=False)
        columns["cluster"] = np.where(schema.find_anonymous_rows(ids), columns["request"], hashes)
    if "logger_score" in roles:
        columns["logger_score"] = schema.logger_direction * rows.read_numbers(roles["logger_score"])
    if "randomized" in roles:
        columns["is_randomized"] = rows.read_flags(roles["randomized"], needed=False)
    elif probabilities := list(read_role_probabilities(rows, schema, is_shown).values()):
        columns["is_randomized"] = is_shown & (probabilities[0] <= _MAX_RANDOM_PROPENSITY)
    elif schema.has_random_logger:
        columns["is_randomized"] = is_shown
    scores = [
        columns[name] for name in ("logger_score", *(("score", each) for each in schema.rankers)) if name in columns
    ]
    keys = [rows.read_hashes(roles["query"], needed=False)] if "query" in roles else scores or [columns["request"]]
    return columns | {"context": reduce(combine_hashes, keys, columns["item"])}


def combine_hashes(hashes: Ints, values: Array) -> Ints:
    """A hash from 0 up of each of `hashes` with its entry in `values`, which are 64-bit numbers."""
    mixed = pd.util.hash_array(3 * hashes.view(np.uint64) + np.ascontiguousarray(values).view(np.uint64))
    return (mixed >> np.uint64(1)).astype(np.int64)


class _SortedRows(NamedTuple):
    order: Ints
    repeated: Ints  # The shown rows whose request has another at the same position.


def _sort_rows(rows: Partition) -> _SortedRows:
    positions, distinct = pd.factorize(rows["order"], sort=True)
    keys = pd.factorize(rows["request"], sort=True)[0] * (len(distinct) + 1) + positions % (len(distinct) + 1)
    order = np.argsort(keys, kind="stable")
    repeated = order[1:][np.diff(keys[order]) == 0]
    return _SortedRows(order, repeated[positions[repeated] >= 0])


def _select_requests(rows: Partition, order: Ints, schema: LogSchema) -> Partition:
    step = compute_steps(rows["request"][order])
    is_kept = ~np.isnan(rows["order"][order[np.arange(len(order)) - step]])
    return select_kept_episodes(select_rows(rows, order[is_kept]) | {"step": step[is_kept]}, schema)


def _check_requests(
    schema: LogSchema, roles: dict[str, str], scan: SpareColumnScan | None, rows: Partition
) -> SumAccumulator | InvalidRowsError:
    order, repeated = _sort_rows(rows)
    pairs = combine_hashes(rows["request"], rows["item"])
    is_copy = np.zeros(len(pairs), bool) if np.diff(np.sort(pairs)).all() else pd.Index(pairs).duplicated()
    try:
        reject_repeats(rows["row"][repeated], rows["row"][is_copy], roles)
    except InvalidRowsError as error:
        return error
    step = compute_steps(rows["request"][order])
    if step.max() >= MAX_REQUEST_ITEMS:
        raise InputError(
            f"One {quote_value(roles['slate_id'])} lists {step.max() + 1:,} items, and the limit is "
            f"{MAX_REQUEST_ITEMS:,}. Keep the items that were shown or that any candidate would show."
        )
    sums = SumAccumulator({"empty requests": np.isnan(rows["order"][order[step == 0]]).sum()})
    kept = _select_requests(rows, order, schema)
    sums.totals |= {"requests": np.count_nonzero(kept["step"] == 0), "rows": len(kept["step"])}
    if scan and len(kept["step"]):
        sums.totals |= scan.compute_sums(_add_rough_weights(kept, schema, scan.target_count))
    return sums


def _add_rough_weights(rows: Partition, schema: LogSchema, count: int) -> Partition:
    """The shown `rows` with weights for `count` rankers, at θ = 1 / √position. Without rankers, the order is random."""
    requests = build_requests(rows, schema)
    slots, weights = requests.slots, {}
    theta = (requests.step[slots] + 1.0) ** -0.5
    for index, scores in zip(range(count), [*requests.scores.T, requests.noise], strict=False):
        exposure = np.zeros(len(scores))
        exposure[requests.rank_items(scores)] = theta
        weights["weight", index] = exposure[slots] / theta
    return select_rows(rows, slots) | weights
