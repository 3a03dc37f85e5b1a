"""Imputation of the prices to beat that a bidder's log censors at the bid.

Auctions are stratified by campaign, day and value. In each stratum, x = log p − β log v, where β is the slope of log
bid on log value, so that the censoring point is uncorrelated with the value. `kaplan_meier` draws the prices of a
stratum whose wins show theirs. A first-price payment censors the price of a win too, and such auctions are drawn from
their campaign's `win_curve`.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from slatelab.engine.analyses.auctions.auction_log import AuctionLog, select_bidder_columns
from slatelab.engine.analyses.auctions.kaplan_meier import MAX_EXTRAPOLATION_RATIO, count_edge_rows, impute_stratum
from slatelab.engine.analyses.auctions.scans import MAX_SAMPLE_ROWS, draw_uniforms
from slatelab.engine.analyses.auctions.strata import Pools, assign_pools, partition_by_stratum, split_by_key
from slatelab.engine.analyses.auctions.win_curve import CurveVariant, WinCurve, fit_win_curves
from slatelab.engine.arrays import Bools, Floats, Ints
from slatelab.engine.core.diagnostics import create_warning
from slatelab.engine.data.partitions import Partition, PartitionStore, concatenate_partitions, select_rows
from slatelab.engine.runtime.batches import Batch

MIN_OBSERVED_PRICES = 30  # In the whole log. Without prices, as many wins and as many losses are needed.
_LABEL = "Filling in the prices that the log lacks"
# A flatter win curve would mean that the middle half of the prices spans a factor of 50.
_MIN_PLAUSIBLE_SLOPE, _MAX_FLAT_SHARE = 0.35, 0.1
_MIN_CURVE_ROWS, _MAX_CURVE_ROWS = 2**10, 2**19  # Limits on the size of the sample to which a win curve is fitted.


class Imputation(NamedTuple):
    """One way to fill in the prices."""

    stream: int  # Of its random numbers.
    is_resampled: bool = False  # Whether the estimates are redrawn: by a Bayesian bootstrap, or from a posterior.
    tail_scale: float = 1.0  # A factor on the spread of the prices beyond the bids tried.


@contextmanager
def open_imputer(log: AuctionLog, imputations: Sequence[Imputation]) -> Iterator[Imputer]:
    """The Imputer of the bidder's `log`, for each of `imputations`."""
    max_price, min_value = 0.0, np.inf
    for rows in log.iterate_partitions(_LABEL):
        max_price = np.fmax.reduce(
            np.where(rows["won"], np.fmin(rows["price"], rows["bid"]), rows["price"]), initial=max_price
        )
        min_value = rows["value"].min(where=rows["value"] > 0, initial=min_value)
    with PartitionStore(log.source, splits_short_log=False) as store:
        imputer = Imputer(log, assign_pools(log), store, 1e-9 * max_price, min_value, {})
        imputer.fit_curves(imputations)
        with partition_by_stratum(log, imputer.pools) as by_stratum:
            for rows in by_stratum.iterate_partitions(_LABEL):
                strata = split_by_key(rows, rows["stratum"])
                store.append_partition(concatenate_partitions(map(imputer.sort_stratum, strata)))
        del rows, strata
        yield imputer


@dataclass(frozen=True)
class Imputer:
    """Draws the censored prices of `log`."""

    log: AuctionLog
    pools: Pools
    strata: PartitionStore  # The results of `sort_stratum`, in the order of the strata.
    min_amount: float  # This and `min_value` stand for 0 in a logarithm.
    min_value: float
    curves: dict[tuple[int, Imputation], WinCurve]  # By the code of a campaign in `pools`.

    def fit_curves(self, imputations: Sequence[Imputation]) -> None:
        """Fill `curves`, if the price of any win is unknown."""
        if not self.log.totals.censored_win_count:
            return
        codes = np.unique(self.pools.campaigns, return_inverse=True)[1]
        row_counts = np.maximum(np.bincount(codes, self.pools.sums[0]), 1)
        max_rows = _MAX_CURVE_ROWS  # Per campaign, so that small ones keep all their rows.
        while np.minimum(row_counts, max_rows).sum() > MAX_SAMPLE_ROWS and max_rows > _MIN_CURVE_ROWS:
            max_rows //= 2

        def sample_rows(rows: Partition) -> Partition:
            pools = self.pools.find_codes(rows)
            is_sampled = draw_uniforms(rows["index"]) < max_rows / row_counts[codes[pools]]
            columns: Partition = {"pool": pools, **{name: rows[name] for name in ("group", "bid", "value", "won")}}
            return select_rows(columns, is_sampled & self._needs_curve(rows) & (rows["bid"] > 0))

        sample = concatenate_partitions(map(sample_rows, self.log.iterate_partitions(_LABEL)))
        variants = [
            CurveVariant(_create_rng("win curves", each.stream) if each.is_resampled else None, each.tail_scale)
            for each in imputations
        ]
        flat_count = 0
        for rows in split_by_key(sample, codes[sample["pool"]]) if len(sample["pool"]) else ():
            campaign = int(self.pools.campaigns[rows["pool"][0]])
            curves = fit_win_curves(*self._select_regressors(rows, campaign), rows["won"], variants)
            self.curves.update({(campaign, key): curve for key, curve in zip(imputations, curves, strict=True)})
            flat_count += len(rows["pool"]) * (curves[0].slope < _MIN_PLAUSIBLE_SLOPE)
        if flat_count > _MAX_FLAT_SHARE * len(sample["pool"]):
            self.log.source.diagnostics.append(create_warning("replay.flat_win_curve"))

    def sort_stratum(self, rows: Partition) -> Partition:
        """One stratum's `rows` by x, with an observed price before a censored one.

        They gain "offset", which is β log v, and "residual": x of a price that Kaplan-Meier uses, else of the bid.
        """
        is_observed, has_bid = ~np.isnan(rows["price"]) & ~self._needs_curve(rows), rows["bid"] > 0
        # Rows without a bid are censored at 0, which is uninformative.
        log_prices, log_values = self._take_logarithms(
            rows | {"bid": np.where(is_observed, rows["price"], rows["bid"])}
        )
        offsets = _fit_slope(log_values[has_bid], np.log(rows["bid"][has_bid])) * log_values
        residuals = log_prices - offsets + 1e-9 * ~is_observed
        return select_rows(rows | {"residual": residuals, "offset": offsets}, np.argsort(residuals))

    @contextmanager
    def impute_prices(self, imputation: Imputation) -> Iterator[AuctionLog]:
        """`log` with a draw for each censored price."""
        log, rng = self.log, _create_rng("lost prices", imputation.stream)

        def impute_part(rows: Partition) -> Partition:
            campaign = int(self.pools.campaigns[self.pools.find_codes(select_rows(rows, slice(1)))[0]])
            if curve := self.curves.get((campaign, imputation)):
                log_prices = curve.draw_log_prices(*self._select_regressors(rows, campaign), rows["won"], rng)
                return _adopt_draws(rows, log_prices, imputation.tail_scale)
            return impute_stratum(rows, rng, imputation.is_resampled, imputation.tail_scale)

        def impute_partition(rows: Partition) -> Partition:
            bounds = [0, *(np.flatnonzero(np.diff(rows["stratum"])) + 1), len(rows["stratum"])]
            parts = (select_rows(rows, slice(*each)) for each in pairwise(bounds))
            return select_bidder_columns(rows) | concatenate_partitions(map(impute_part, parts))

        with PartitionStore(log.source, splits_short_log=False) as store:
            with PartitionStore(log.source, splits_short_log=False) as by_time:
                for rows in map(impute_partition, self.strata.iterate_partitions(_LABEL)):
                    by_time.add_fragments(by_time.writer.split_rows(rows, None, rows["index"]))
                for rows in by_time.iterate_partitions(_LABEL):
                    order = np.empty(len(rows["index"]), np.int64)
                    order[rows["index"] - rows["index"].min()] = np.arange(len(order))
                    store.append_partition(select_rows(rows, order))
            del rows, order
            yield replace(log, store=store)

    def _needs_curve(self, rows: Partition) -> Bools:
        if not self.log.totals.censored_win_count:
            return np.zeros(len(rows["bid"]), bool)
        return np.asarray(rows["is_first_price"] | self.log.has_drawn_rules)

    def _select_regressors(self, rows: Partition, campaign: int) -> tuple[Floats, Floats, Ints]:
        """The segments of one `campaign` are its days, and those of the pool of small campaigns are the campaigns."""
        return *self._take_logarithms(rows), self.log.campaign_codes[rows["group"]] if campaign < 0 else rows["group"]

    def _take_logarithms(self, rows: Partition) -> tuple[Floats, Floats]:
        return np.log(np.maximum(rows["bid"], self.min_amount)), np.log(np.maximum(rows["value"], self.min_value))


def _create_rng(stage: str, stream: int) -> np.random.Generator:
    return Batch(0, stage, stream, 1).create_rng()


def _adopt_draws(rows: Partition, log_prices: Floats, tail_scale: float) -> Partition:
    """As `impute_stratum`, from a win curve's `log_prices`. Its support is the range of bids tried, on both sides."""
    residuals, is_censored = rows["residual"], np.isnan(rows["price"])
    tried = residuals[rows["bid"] > 0] if rows["bid"].any() else residuals
    edge_count = min(count_edge_rows(len(tried)), (len(tried) + 1) // 2)
    low, high, draws = tried[edge_count - 1], tried[-edge_count], log_prices - rows["offset"]
    anchors = np.clip(draws, np.minimum(low, residuals), np.maximum(high, residuals))
    draws = anchors + tail_scale * (draws - anchors)
    prices = np.exp(draws + rows["offset"])
    return {
        "price": np.where(is_censored, np.where(rows["won"], np.minimum(prices, rows["bid"]), prices), rows["price"]),
        "is_extrapolated": is_censored & ((draws < low) | (draws > high)),
        "is_unsupported": is_censored & ~rows["won"] & (draws > high + np.log(MAX_EXTRAPOLATION_RATIO)),
    }


def _fit_slope(x: Floats, y: Floats) -> float:
    if len(x) < 2 or np.ptp(x) == 0:
        return 0.0
    centered = x - x.mean()
    return float(np.clip(centered @ y / (centered @ centered), 0, 2))
