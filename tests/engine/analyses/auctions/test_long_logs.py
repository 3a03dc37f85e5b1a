"""Auction logs that are sorted on disk. The limits are lowered, so that small logs take that path."""

import math
import tempfile
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from slatelab.engine.analyses.protocol import get_analysis
from slatelab.engine.data import open_log
from slatelab.engine.data.long_columns import LongColumnReader
from slatelab.engine.data.partitions import concatenate_partitions
from slatelab.engine.data.sorting import partition_by_key, sort_partition
from slatelab.engine.datasets.auctions import censor_prices, generate_market_log, generate_nonstationary_log
from slatelab.engine.runtime.executor import CancelledError, ExecutionContext
from slatelab.engine.runtime.placement import close_pools, open_context, select_pool
from slatelab.scenarios import InputError

ROW_COUNT = 6000


@pytest.fixture
def lower_limit(monkeypatch):
    read_cells, list_ranges = LongColumnReader.read_cells, LongColumnReader.list_ranges

    def read_bounded_cells(self, column, start, stop):
        assert stop - start <= 2500
        return read_cells(self, column, start, stop)

    def read_as_long():
        monkeypatch.setattr("slatelab.engine.data.log.MAX_SHORT_ROWS", 1000)
        monkeypatch.setattr("slatelab.engine.data.partitions._MIN_PARTITION_ROWS", 700)
        monkeypatch.setattr(LongColumnReader, "list_ranges", lambda self, *rows: list_ranges(self, *rows[:2], 2500))
        monkeypatch.setattr(LongColumnReader, "read_cells", read_bounded_cells)

    return read_as_long


def generate_market():
    rng = np.random.default_rng(0)
    log = generate_market_log(ROW_COUNT, 2, rng).sample(frac=1, random_state=0, ignore_index=True)
    return log.assign(click=1 * (rng.random(ROW_COUNT) < log["value"]))


def generate_bidder_log():
    market = generate_market()
    return censor_prices(market, (40 * market["value"]).round(2))


def generate_cases():
    market, bidder_log = generate_market(), generate_bidder_log()
    tied = generate_nonstationary_log(ROW_COUNT, np.random.default_rng(0))[["price", "value"]]
    currencies = np.where(market["campaign"] == market["campaign"][0], "EUR", "USD")
    mixed = market.assign(auction_type=np.where(market.index % 3, "first", "second"))
    varied_bids = bidder_log["bid"] * np.random.default_rng(0).lognormal(0, 0.3, ROW_COUNT)
    return {
        "cap and delay": (market, {"cpa_cap": 12, "delay": 30}),
        "steps longer than partitions": (market.assign(time=market["time"].dt.floor("6h")), {"interval": 60}),
        "dates": (market.assign(time=market["time"].dt.date), {}),
        "empty steps": (market.assign(time=market["time"].dt.floor("4h") + pd.to_timedelta(market.index, "ms")), {}),
        "one campaign": (market.assign(currency=currencies), {"campaign": market["campaign"][0]}),
        "tied costs without times": (tied.assign(value=tied["value"].rank(pct=True).round(1)), {}),
        "bids with every price": (bidder_log.assign(price=market["price"]), {"auction": "second"}),
        "censored": (bidder_log.assign(won=np.where(bidder_log["won"], "WON", "LOST")), {"delay": 10}),
        "first price": (censor_prices(market.assign(auction_type="first"), varied_bids), {"cpa_cap": 20}),
        "mixed": (censor_prices(mixed, varied_bids).drop(columns="auction_type"), {"controllers": "adaptive"}),
        "mixed with every price": (mixed.assign(value=mixed["value"] * (mixed.index % 7 > 0)), {"interval": 240}),
        "censored at one bid": (censor_prices(tied, 0.6 * tied["price"].mean()), {}),
    }


def write_parts(log, directory):
    directory.mkdir()
    for index in range(3):
        log[2000 * index : 2000 * (index + 1)].to_parquet(directory / f"part-{index}.parquet", index=False)
    return directory


def run_replay(source, overrides=None, context=None, **attachments):
    analysis = get_analysis("replay")
    settings = analysis.settings.create({"price_unit": "each"} | (overrides or {}))
    with open_log(source) as log:
        return analysis.run(log, settings, context or ExecutionContext(), **attachments)


def assert_same_tables(actual, expected, **tolerance):
    for name, table in {"summary": expected.summary, **expected.tables}.items():
        pd.testing.assert_frame_equal(actual.tables.get(name, actual.summary), table, **tolerance)


@pytest.mark.parametrize(
    ("log", "overrides"), [pytest.param(*case, id=name) for name, case in generate_cases().items()]
)
def test_long_log_gives_the_result_of_a_short_one(lower_limit, tmp_path, log, overrides):
    short = run_replay(log, overrides)
    lower_limit()
    long = run_replay(write_parts(log, tmp_path / "log"), overrides)
    assert_same_tables(long, short, rtol=1e-8, atol=1e-9)
    assert long.headline == short.headline
    assert [each.code for each in long.diagnostics] == [each.code for each in short.diagnostics]


def test_custom_controller_sees_each_step_once_and_keeps_its_memory(lower_limit):
    calls = []

    def compute_multiplier(now):
        now.memory["count"] = now.memory.get("count", 0) + 1
        calls.append((now.budget, now.hour, now.memory["count"], now.auctions.sum(), now.spend))
        return now.start * math.exp(10 * (now.spend / now.budget - now.plan)), 0.9

    log, overrides = generate_market(), {"interval": 60, "budget": 3000}
    short, expected = run_replay(log, overrides, controllers={"custom": compute_multiplier}), np.array(calls)
    calls.clear()
    lower_limit()
    assert_same_tables(
        run_replay(log, overrides, controllers={"custom": compute_multiplier}), short, rtol=1e-8, atol=1e-9
    )
    np.testing.assert_allclose(calls, expected)


def test_workers_give_identical_bits(lower_limit, tmp_path):
    directory = write_parts(generate_bidder_log(), tmp_path / "log")
    lower_limit()
    try:
        with open_context(select_pool(2, None)) as context:
            assert_same_tables(run_replay(directory, context=context), run_replay(directory), check_exact=True)
    finally:
        close_pools()


@pytest.mark.parametrize(
    ("column", "value"), [("time", pd.Timestamp("2026-01-01")), ("price", 1e6), ("value", -1), ("campaign", None)]
)
def test_invalid_rows_give_the_error_of_a_short_log(lower_limit, column, value):
    log = generate_bidder_log()
    log.loc[log.index[log["won"] == 1][[3, -3]], column] = value
    with pytest.raises(InputError, match="in 2 rows") as expected:
        run_replay(log)
    lower_limit()
    with pytest.raises(InputError) as actual:
        run_replay(log)
    assert str(actual.value) == str(expected.value)


def test_oversized_stratum_is_refused(monkeypatch):
    monkeypatch.setattr("slatelab.engine.analyses.auctions.strata.MAX_STRATUM_ROWS", 1000)
    with pytest.raises(InputError, match="limit of 1,000 auctions of one campaign and day"):
        run_replay(generate_bidder_log().assign(value=0.1))


@pytest.mark.parametrize("label", ["Ordering the auctions", "Grouping similar", "Replaying the auctions", "round 2"])
def test_cancellation_leaves_no_file(lower_limit, monkeypatch, tmp_path, label):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    lower_limit()
    context, reports = ExecutionContext(), []

    def cancel_at_label(progress):
        reports.append(progress)
        if label in progress.message and "rows" in progress.message:
            assert any(tmp_path.glob("*/*/*"))
            context.cancelled.set()

    with pytest.raises(CancelledError):
        run_replay(generate_bidder_log(), context=replace(context, on_progress=cancel_at_label))
    assert not any(tmp_path.iterdir())
    assert (np.diff([each.done for each in reports]) >= 0).all() and "of 6,000 rows" in reports[-1].message


@pytest.mark.parametrize("distinct_count", [1, 3, 10**6])
def test_external_sort_is_stable_and_balanced(lower_limit, distinct_count):
    lower_limit()
    keys = np.random.default_rng(0).integers(distinct_count, size=ROW_COUNT)
    ranges = [{"key": keys[indices], "index": indices} for indices in np.split(np.arange(ROW_COUNT), 4)]
    with open_log(pd.DataFrame({"key": keys})) as log, partition_by_key(log, lambda task: map(task, ranges)) as store:
        rows = concatenate_partitions(map(sort_partition, store.iterate_partitions("Sorting")))
        assert max(store.row_counts) < 900
    assert rows["index"].tolist() == sorted(range(ROW_COUNT), key=keys.__getitem__)
