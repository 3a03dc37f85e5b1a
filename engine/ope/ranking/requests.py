"""The input of the ranking estimators: whole requests, with a row for each item that they list."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from slatelab.engine.arrays import Array, Bools, Floats, Ints
from slatelab.engine.ope.ranking import kernels

# Clusters are hashed into this many buckets, whose sums are independent and give every variance in bounded memory.
BUCKET_COUNT = 1021


@dataclass(frozen=True, eq=False, kw_only=True)
class RankedRequests:
    """Requests that each show at least one item. Arrays have one row per request and item.

    A request's rows are adjacent: first the shown items from the top, then the others. The shown rows are the "slots",
    which a target ranker fills with items of the same request.
    """

    step: Ints  # 0, 1, … within a request.
    position: Floats  # NaN where the item was not shown.
    reward: Floats  # Any value but 0 counts as a click.
    scores: Floats  # Of the target rankers, highest first. Shape (rows, rankers).
    logger_score: Floats | None
    features: Floats  # Encoded, and known before the ranking. Shape (rows, terms).
    context: Ints  # A hash, equal on the rows of one query and item.
    cluster: Ints  # A hash, equal on all rows of one request or user.
    noise: Floats  # Uniform in (0, 1), to break ties and to draw from a ranker with a temperature.
    is_randomized: Bools  # Whether the logging policy says that it drew this request's order at random.
    sample_weight: Floats  # Constant within a request.

    def select_rows(self, rows: Bools | Ints | slice) -> Self:
        """These `rows`, which must make whole requests."""
        columns = {field.name: getattr(self, field.name) for field in fields(self)}
        return replace(self, **{name: each[rows] for name, each in columns.items() if each is not None})

    def select_first(self, max_slots: int) -> Self:
        """The first requests, which have about `max_slots` slots unless there are fewer."""
        if len(self.slots) <= max_slots:
            return self
        return self.select_rows(slice(self.row_bounds[self.request[self.slots[max_slots]] + 1]))

    @cached_property
    def row_bounds(self) -> Ints:
        """The first row of each request, and then the number of rows."""
        return np.append(np.flatnonzero(self.step == 0), len(self.step))

    @cached_property
    def request(self) -> Ints:
        """The index of each row's request."""
        return np.asarray(np.cumsum(self.step == 0) - 1)

    @cached_property
    def slots(self) -> Ints:
        """The indices of the shown rows."""
        return np.flatnonzero(~np.isnan(self.position))

    @cached_property
    def slot_bounds(self) -> Ints:
        """As `row_bounds`, for arrays with one entry per slot."""
        return np.append(np.flatnonzero(self.step[self.slots] == 0), len(self.slots))

    @cached_property
    def slot_weight(self) -> Floats:
        return self.sample_weight[self.slots]

    @cached_property
    def click(self) -> Floats:
        """0 or 1 for each slot."""
        return np.where(self.reward[self.slots], 1.0, 0.0)

    def rank_items(self, scores: Floats, temperature: float = 0, bounds: Ints | None = None) -> Ints:
        """The row that a ranker with these `scores` puts in each slot.

        Args:
            scores: Of shape (rows,).
            temperature: At 0 the ranker sorts. Above 0 it draws each next item with odds exp(score / temperature).
            bounds: Replaces `slot_bounds`, for lists of other lengths.
        """
        keys = scores / temperature - np.log(-np.log(self.noise)) if temperature else np.ascontiguousarray(scores)
        return kernels.select_top(keys, self.noise, self.row_bounds, self.slot_bounds if bounds is None else bounds)

    def sum_above(self, values: Floats) -> Floats:
        """For each slot, Σ `values` over the slots above it. `values` has the shape (slots,) or (slots, columns)."""
        matrix = np.ascontiguousarray(values).reshape(len(values), -1)
        return kernels.sum_above(matrix, self.slot_bounds).reshape(values.shape)

    def sum_by_request(self, values: Floats) -> Floats:
        """Σ `values`, from shape (slots,) to (requests,)."""
        return np.add.reduceat(values, self.slot_bounds[:-1])

    def average_within_requests(self, values: Floats) -> Floats:
        """For each row, the mean of `values` over its request's rows. `values` has the shape (rows, columns)."""
        counts = np.diff(self.row_bounds)
        return np.repeat(np.add.reduceat(values, self.row_bounds[:-1]) / counts[:, None], counts, axis=0)


def sum_by_group(groups: Ints, group_count: int, factors: Floats, matrix: Array) -> Floats:
    """Σ `factors` × the rows of `matrix` within each of `groups`, with the shape (`group_count`, columns)."""
    indicator = sparse.csc_array((factors, groups, np.arange(len(groups) + 1)), (group_count, len(groups)))
    return np.asarray(indicator @ matrix)


def sum_by_bucket(hashes: Ints, matrix: Array) -> Floats:
    """Σ of the rows of `matrix` within each bucket of `hashes`, with the shape (buckets, columns)."""
    return sum_by_group(hashes % BUCKET_COUNT, BUCKET_COUNT, np.ones(len(hashes)), matrix)
