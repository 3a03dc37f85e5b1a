"""Session logs that are regrouped on disk. The limits are lowered, so that small logs take that path."""

import tempfile

import numpy as np
import pandas as pd
import pytest

from slatelab.engine import calibrate
from slatelab.engine.analyses.calibration.summary import FIT_SUBJECT
from slatelab.engine.data import Log
from slatelab.engine.data.long_columns import LongColumnReader
from slatelab.engine.data.passes import PassRunner
from slatelab.engine.datasets.sessions import create_feed_scenario, generate_session_log
from slatelab.engine.runtime.placement import close_pools
from slatelab.scenarios import InputError

RANGE_ROWS = 9000


@pytest.fixture
def lower_limits(monkeypatch):
    def read_as_long(partition_rows=8000):
        read_cells = LongColumnReader.read_cells

        def read_bounded_range(reader, column, start, stop):
            assert stop - start <= RANGE_ROWS
            return read_cells(reader, column, start, stop)

        monkeypatch.setattr(LongColumnReader, "read_cells", read_bounded_range)
        monkeypatch.setattr(Log.map_chunks, "__defaults__", (RANGE_ROWS, "Checking the log"))
        monkeypatch.setattr("slatelab.engine.data.long_columns.CHUNK_ROWS", RANGE_ROWS)
        monkeypatch.setattr("slatelab.engine.data.log.MAX_SHORT_ROWS", 100)
        monkeypatch.setattr("slatelab.engine.data.partitions._MIN_PARTITION_ROWS", partition_rows)
        monkeypatch.setattr("slatelab.engine.analyses.calibration.columns.CHUNK_ROWS", RANGE_ROWS)
        monkeypatch.setattr("slatelab.engine.analyses.calibration.samples._MAX_LOADED_ROWS", 18_000)

    return read_as_long


@pytest.fixture(scope="module")
def feed():
    log = generate_session_log(create_feed_scenario(), user_count=1000, day_count=6)
    return log.assign(session_id="s" + log["session_id"].astype(str), user_id="u" + log["user_id"].astype(str))


def write_parts(log, directory):
    """In a random order, so that every user and session spans the files."""
    shuffled = log.sample(frac=1, random_state=0)
    for index in range(3):
        shuffled[index::3].to_parquet(directory / f"part-{index}.parquet", index=False, row_group_size=3000)
    return directory


def list_diagnostics(result):
    return [(each.code, {**each.parameters, "fitted": None}) for each in result.diagnostics]


def assert_same_fit(actual, expected):
    """Each optimizer stops within a gain of 0.05 in log-likelihood, which is a third of a standard error."""
    actual_rows, expected_rows = (each.summary.set_index(["subject", "metric"]) for each in (actual, expected))
    pd.testing.assert_frame_equal(actual_rows.loc[FIT_SUBJECT], expected_rows.loc[FIT_SUBJECT])
    assert actual_rows.index.equals(expected_rows.index)
    for key in expected_rows.query("subject != @FIT_SUBJECT").index:
        estimate = expected.estimate(*key)
        assert actual.estimate(*key).value == pytest.approx(estimate.value, abs=estimate.margin / 4), key
        assert actual.estimate(*key).margin == pytest.approx(estimate.margin, rel=0.1), key
    assert list_diagnostics(actual) == list_diagnostics(expected)
    assert actual.log.date_range == expected.log.date_range
    assert actual.tables["checks"]["check"].equals(expected.tables["checks"]["check"])


def add_evening_times(log):
    """Midnight is busy, and the last day is incomplete."""
    session = pd.factorize(log["session_id"])[0]
    minutes = np.random.default_rng(0).integers(14 * 60, 30 * 60, session.max() + 1)[session]
    time = pd.to_datetime(log["date"]) + pd.to_timedelta(60 * minutes + log["step"], "s")
    return log.drop(columns=["date", "step"]).assign(time=time)[time < time.max() - pd.Timedelta(hours=8)]


def merge_users(log):
    """Each user has several sessions a day, which only their ids order."""
    return log.assign(
        session_id=pd.factorize(log["session_id"])[0] + 1, user_id=pd.factorize(log["user_id"])[0] // 2 + 1
    )


VARIANTS = {
    "no users": (lambda log: log.drop(columns=["user_id", "date"]), {"max_steps": 15}),
    "times": (add_evening_times, {}),
    "tied start times": (merge_users, {}),
    "sentinels": (lambda log: log.assign(click=log["click"].mask(log["step"] == 20, -1)), {"sentinel": "drop"}),
}


@pytest.mark.parametrize(("transform", "settings"), VARIANTS.values(), ids=VARIANTS)
def test_long_log_gives_the_fit_of_a_short_one(feed, lower_limits, tmp_path, transform, settings):
    log = transform(feed)
    expected = calibrate(log, **settings, workers=0)
    lower_limits()
    assert_same_fit(calibrate(write_parts(log, tmp_path), **settings, workers=0), expected)


@pytest.mark.long
def test_long_log_with_a_hard_threshold_gives_the_fit_of_a_short_one(simulate_log, lower_limits, tmp_path):
    log = simulate_log(5000, spread=0.2)
    expected = calibrate(log, workers=0)
    lower_limits()
    assert_same_fit(calibrate(write_parts(log, tmp_path), workers=0), expected)


@pytest.mark.long
def test_standard_errors_are_clustered_across_files(feed, lower_limits, tmp_path):
    """Four copies of each session within its user add no information."""
    log = feed[feed["date"] < "2026-03-04"].drop(columns="date")
    expected = calibrate(log, workers=0).estimate("Clickbait", "appeal")
    copies = pd.concat(log.assign(session_id=log["session_id"] + suffix) for suffix in "abcd")
    lower_limits()
    actual = calibrate(write_parts(copies, tmp_path), patience=0.7, workers=0).estimate("Clickbait", "appeal")
    assert actual.margin == pytest.approx(expected.margin, rel=0.1)


@pytest.mark.parametrize("is_streamed", [False, pytest.param(True, marks=pytest.mark.long)])
def test_result_is_identical_on_workers(feed, lower_limits, tmp_path, monkeypatch, is_streamed):
    """The driver streams a frame, and the partitions too once a worker has failed to find them."""
    source = feed if is_streamed else write_parts(feed, tmp_path)
    lower_limits()
    expected = calibrate(source, workers=0)
    if is_streamed:
        map_tasks = PassRunner.map_tasks

        def map_with_data(runner, function, items, attach_data, kind):
            return map_tasks(runner, function, list(map(attach_data, items)), attach_data, kind)

        monkeypatch.setattr(PassRunner, "map_tasks", map_with_data)
    try:
        actual = calibrate(source, workers=2)
    finally:
        close_pools()
    assert actual.summary.equals(expected.summary) and actual.files == expected.files
    assert all(actual.tables[name].equals(table) for name, table in expected.tables.items())


def test_partitions_may_have_no_holdout_and_no_shown_rows(feed, lower_limits):
    log = feed[feed["user_id"].isin([f"u{index}" for index in range(1, 31)])]
    log = log.assign(click=log["click"].mask(log["date"] == "2026-03-04", -1))
    expected = calibrate(log, sentinel="drop", workers=0)
    lower_limits(partition_rows=10)
    actual = calibrate(log, sentinel="drop", workers=0)
    assert actual.findings.session_count == expected.findings.session_count
    assert actual.tables["survival"]["rows"].iloc[0] == pytest.approx(actual.findings.session_count / 4, rel=0.5)


@pytest.mark.parametrize(
    "changes",
    [
        {"step": 1, "user_id": "other", "item_type": None},
        {"click": -1, "date": "soon"},
        {"click": [-1, -1, 99], "session_id": None},
    ],
)
def test_long_log_gives_the_errors_of_a_short_one(feed, lower_limits, changes):
    log, rows = feed.copy(), feed.index[feed["step"] == 3][[0, 1500, -1]]
    for column, value in changes.items():
        log.loc[rows, column] = value
    with pytest.raises(InputError, match=f"leaves {len(changes)} things to settle") as expected:
        calibrate(log, workers=0)
    lower_limits()
    with pytest.raises(InputError) as actual:
        calibrate(log, workers=0)
    assert str(actual.value) == str(expected.value)


@pytest.mark.parametrize("label", ["Ordering the rows", "Fitting to all sessions", "Testing the fit"])
def test_interrupt_leaves_no_working_files(feed, lower_limits, tmp_path, monkeypatch, label):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    fractions = []

    def raise_interrupt(progress):
        fractions.append(progress.done)
        if progress.message.startswith(f"{label}: "):
            assert list(tmp_path.glob("*/*/*")) and progress.message.endswith(f" of {len(feed):,} rows")
            raise KeyboardInterrupt

    lower_limits()
    with pytest.raises(KeyboardInterrupt):
        calibrate(feed, progress=raise_interrupt, workers=0)
    assert not list(tmp_path.iterdir()) and fractions == sorted(fractions) and fractions[-1] < 0.95
