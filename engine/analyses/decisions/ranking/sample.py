"""The sample of a ranking log that fits in memory: its features, its outcomes and its click model."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from slatelab.engine.analyses.decisions.axes import count_active_days, count_rows_by_day
from slatelab.engine.analyses.decisions.fitting import select_features
from slatelab.engine.analyses.decisions.ranking.columns import list_score_columns
from slatelab.engine.analyses.decisions.ranking.reader import build_requests, order_requests
from slatelab.engine.analyses.decisions.schema import LogSchema
from slatelab.engine.arrays import Floats
from slatelab.engine.data import Log
from slatelab.engine.data.partitions import Partition, PartitionStore, select_rows
from slatelab.engine.ope.ranking.design import Design, DesignEncoder
from slatelab.engine.ope.ranking.fitting import RankingModel, check_pair_sources, fit_encoded_requests
from slatelab.engine.ope.ranking.position_bias import measure_imbalance
from slatelab.engine.policies.off_policy.linear import (
    FeatureReader,
    Term,
    create_design_builder,
    fit_terms,
    to_feature_matrix,
)
from slatelab.scenarios.evaluate import DecisionLogSettings

# Of the sample, and of the blocks in which all rows are summed.
_MAX_SLOTS, _MAX_ROWS, _MAX_CELLS = 200_000, 2**20, 2**24
_MIN_LEAK_SCORE, _MIN_LEAK_SLOPE = 4, 0.3  # In standard errors, and in standard deviations per unit of log position.
_MIN_OUTCOME_SCORE = 3
_MIN_UNCLICKED_RATIO = 0.02  # Of their number if clicks were independent. A cascade has fewer, but not this few.


class Block(NamedTuple):
    """Whole requests, in the order of `order_requests` and encoded."""

    rows: Partition
    design: Design


@dataclass(frozen=True, eq=False)
class BlockEncoder:
    """Encodes any partition of a log. A task can take it along."""

    schema: LogSchema
    encoder: DesignEncoder
    encode_features: Callable[[Partition], Floats]
    term_count: int

    def encode_blocks(self, rows: Partition) -> Iterator[Block]:
        """The ordered `rows`, in blocks of bounded size."""
        return map(self.encode_block, _split_blocks(rows, self.term_count))

    def encode_block(self, rows: Partition) -> Block:
        """The ordered `rows` as one block."""
        return Block(rows, self.encoder.encode_requests(build_requests(rows, self.schema, self.encode_features(rows))))


@dataclass(frozen=True, eq=False)
class RankingSample:
    """The first partitions of a ranking log, each a random sample of its requests, and what was fitted to them."""

    encoder: BlockEncoder  # Its schema has only the guardrails and features that passed the checks.
    terms: list[Term]
    model: RankingModel
    blocks: list[Block]  # The model was fitted to the first.
    partition_count: int
    share: float  # Of the log's rows, in the first block.

    @property
    def schema(self) -> LogSchema:
        return self.encoder.schema

    @cached_property
    def lacks_unclicked_requests(self) -> bool:
        """Whether requests without a click are missing, which makes a request's items look like rivals."""
        design = self.blocks[0].design
        requests, clicks = design.requests, self.model.click_model.predict_logged_slates(design).clicks
        expected_count = np.exp(requests.sum_by_request(np.log1p(-clicks.clip(max=0.999)))).sum()
        count = np.count_nonzero(requests.sum_by_request(requests.click) == 0)
        return bool(count + 1 < _MIN_UNCLICKED_RATIO * expected_count or requests.click.all())

    def estimate_daily_requests(self) -> float:
        """The log's requests a day, or NaN if it has no days."""
        rows, design = self.blocks[0]
        request_count = float(design.requests.sample_weight[rows["step"] == 0].sum()) / self.share
        return request_count / count_active_days(count_rows_by_day(rows))

    def map_blocks[Output](
        self, store: PartitionStore, function: Callable[[Block], Output], label: str
    ) -> Iterator[Output]:
        """The pure `function` of every block of the log in `store`, in order. `label` is for the progress."""
        encoder = self.encoder

        def map_partition(rows: Partition) -> list[Output]:
            return list(map(function, encoder.encode_blocks(order_requests(rows, encoder.schema))))

        yield from map(function, self.blocks)
        for outputs in store.map_partitions(map_partition, label, self.partition_count):
            yield from outputs


def fit_sample(log: Log, schema: LogSchema, store: PartitionStore, settings: DecisionLogSettings) -> RankingSample:
    """Fit the click model of `settings` to a sample of `log`, which `read_rankings` has put in `store` as `schema`."""
    totals, count = np.cumsum(store.row_counts), 1
    while (size := _measure_size(rows := order_requests(store.load_rows(count), schema), 0)[-1:].sum()) < 1:
        if count == len(totals):
            break
        count = min(max(math.ceil(count / size) if size else 2 * count, count + 1), len(totals))
    loaded_share = float(totals[count - 1] / totals[-1])
    first = next(_split_blocks(rows, 0))
    share = loaded_share * len(first["step"]) / len(rows["step"])
    schema = _check_spare_columns(log, schema, first, share)
    terms = fit_terms(log, schema.features, lambda column, _: first["feature", column])
    encode_features = partial(_encode_features, create_design_builder(log, terms))
    first, *others = _split_blocks(rows, len(terms))
    share = loaded_share * len(first["step"]) / len(rows["step"])
    requests = build_requests(first, schema, encode_features(first))
    design_encoder = DesignEncoder.fit(requests)
    design = design_encoder.encode_requests(requests)
    model = fit_encoded_requests(
        design_encoder, design, None if settings.click_model == "auto" else settings.click_model, share
    )
    encoder = BlockEncoder(schema, model.encoder, encode_features, len(terms))
    return RankingSample(
        encoder, terms, model, [Block(first, design), *map(encoder.encode_block, others)], count, share
    )


def _encode_features(build_design: Callable[[FeatureReader, int], Floats], rows: Partition) -> Floats:
    return build_design(lambda column, _: rows["feature", column], len(rows["step"]))[:, 1:]


def _measure_size(rows: Partition, term_count: int) -> Floats:
    """The size of `rows` up to each one, as a share of a block's limit."""
    row_counts = np.arange(1, len(rows["step"]) + 1)
    max_rows = min(_MAX_ROWS, _MAX_CELLS / max(term_count, 1))
    return np.asarray(np.maximum(np.cumsum(~np.isnan(rows["order"])) / _MAX_SLOTS, row_counts / max_rows))


def _split_blocks(rows: Partition, term_count: int) -> Iterator[Partition]:
    """Equal blocks of up to 1.5 times the limit, so that no small remainder has too few pairs."""
    size, starts = _measure_size(rows, term_count), np.flatnonzero(rows["step"] == 0)
    if len(starts):
        indices = (size[starts] * max(round(size[-1]), 1) / size[-1]).astype(int).clip(max=max(round(size[-1]), 1) - 1)
        bounds = [*starts[np.unique(indices, return_index=True)[1]].tolist(), len(size)]
        yield from (select_rows(rows, slice(start, stop)) for start, stop in pairwise(bounds))


def _check_spare_columns(log: Log, schema: LogSchema, rows: Partition, share: float) -> LogSchema:
    """Within matched pairs, an outcome falls with the position, and what was known before the ranking does not."""
    features = [column for column in schema.features if ("feature", column) in rows]
    unknown = [column for column, each in schema.guardrails.items() if not (each.direction or each.is_declared)]
    if not features and not unknown:
        return replace(schema, features=[])
    requests = build_requests(rows, schema)
    design, shown = DesignEncoder.fit(requests).encode_requests(requests), select_rows(rows, requests.slots)
    _, pairs, statuses = check_pair_sources(design, share)

    def follows_position(values: Floats, min_score: float, min_slope: float) -> bool:
        checks = (measure_imbalance(design, pairs[each], values) for each in pairs if statuses[each] == "used")
        return any((np.abs(slopes) > np.maximum(min_score * errors, min_slope)).any() for slopes, errors in checks)

    def is_leaking(column: str) -> bool:
        unshown = rows["feature", column][np.isnan(rows["order"])]
        if len(unshown) and np.isnan(unshown).all():
            return True
        terms = fit_terms(log, [column], lambda *_: shown["feature", column])
        values = _encode_features(create_design_builder(log, terms), shown)
        return follows_position(values / np.maximum(values.std(axis=0), 1e-9), _MIN_LEAK_SCORE, _MIN_LEAK_SLOPE)

    leaks = [each for each in features if each not in list_score_columns(log, schema.rankers) and is_leaking(each)]
    matrices = (to_feature_matrix(log, each, shown["feature", each]) for each in features if each not in leaks)
    outcomes: Partition = {"action": np.zeros(len(requests.slots), int), "reward": shown["reward"]}
    guardrails = {
        column: guardrail
        for column, guardrail in schema.guardrails.items()
        if column not in unknown or follows_position(shown["guardrail", column][:, None], _MIN_OUTCOME_SCORE, 0)
    }
    schema = replace(schema, features=features, guardrails=guardrails)
    return replace(schema, features=select_features(log, schema, matrices, outcomes, (), "training", leaks))
