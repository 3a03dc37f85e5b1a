"""Logs that are read in ranges and regrouped on disk. The limit is lowered, so that small logs take that path."""

import json
import os
import tempfile
from contextlib import closing
from dataclasses import replace

import numpy as np
import pandas as pd
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slatelab.engine import screen
from slatelab.engine.analyses.protocol import get_analysis
from slatelab.engine.data import open_log
from slatelab.engine.data.hashing import hash_labels
from slatelab.engine.data.labels import encode_labels
from slatelab.engine.data.tables import stringify_values
from slatelab.engine.datasets.decisions import EVALUATE_SAMPLES, SCREEN_SAMPLES
from slatelab.engine.runtime.executor import ExecutionContext
from slatelab.engine.runtime.placement import close_pools, open_context, select_pool
from slatelab.scenarios import InputError


@pytest.fixture
def lower_limit(monkeypatch):
    def read_as_long():
        monkeypatch.setattr("slatelab.engine.data.log.MAX_SHORT_ROWS", 1000)
        monkeypatch.setattr("slatelab.engine.data.partitions._MIN_PARTITION_ROWS", 6000)
        monkeypatch.setattr("slatelab.engine.analyses.decisions.reader.get_chunk_rows", lambda log, schema: 7000)

    return read_as_long


@pytest.fixture(scope="module")
def pool():
    yield select_pool(2, None)
    close_pools()


def write_parts(log, directory):
    """In a random order, so that every user and session spans the files."""
    directory.mkdir()
    shuffled = log.sample(frac=1, random_state=0)
    for index in range(3):
        shuffled[index::3].to_parquet(directory / f"part-{index}.parquet", index=False, row_group_size=3000)
    return directory


def run_evaluate(source, overrides, context):
    analysis = get_analysis("evaluate")
    with open_log(source) as log:
        return analysis.run(log, analysis.settings.create(overrides), context)


def assert_identical(actual, expected):
    assert actual.summary.equals(expected.summary) and actual.log.date_range == expected.log.date_range
    assert all(actual.tables[name].equals(table) for name, table in expected.tables.items())


@settings(max_examples=200, derandomize=True, deadline=None)
@given(
    st.lists(
        st.text("aA10.,+ É\u00a0nul", max_size=5) | st.sampled_from(["NaN", "1.0", "1", "Null.", None]), min_size=1
    )
)
def test_hashes_are_equal_where_codes_are(labels):
    cells = stringify_values(labels)
    hashes, codes = hash_labels(cells)[0], encode_labels([cells], len(cells)).codes
    assert ((hashes < 0) == (codes < 0)).all() and (pd.factorize(hashes)[0] == pd.factorize(codes)[0]).all()


@pytest.mark.parametrize("name", EVALUATE_SAMPLES)
def test_long_log_gives_the_result_of_a_short_one_on_any_workers(evaluate, lower_limit, pool, tmp_path, name):
    log, overrides = EVALUATE_SAMPLES[name]()
    overrides, directory = overrides | {"features": []}, write_parts(log, tmp_path / "log")
    short = evaluate(log, **overrides)
    lower_limit()
    with open_context(None) as context:
        long = run_evaluate(directory, overrides, context)
    pd.testing.assert_frame_equal(long.summary, short.summary, rtol=1e-9)
    assert long.verdicts == short.verdicts and long.diagnostics == short.diagnostics
    with open_context(pool) as context:
        assert_identical(run_evaluate(directory, overrides, context), long)


def test_driver_streams_what_workers_cannot_read(lower_limit, pool, tmp_path):
    """A frame is not on disk, and a changed file is not the one that the driver opened."""
    log, overrides = EVALUATE_SAMPLES["Three rankers"]()
    log, overrides = log.astype({"time": str, "propensity": str}), overrides | {"features": ["user_type"]}
    directory = write_parts(log, tmp_path / "log")
    lower_limit()
    with open_context(None) as local, open_context(pool) as remote:
        assert_identical(run_evaluate(log, overrides, remote), run_evaluate(log, overrides, local))
        expected = run_evaluate(directory, overrides, local)
        changed = replace(remote, on_progress=lambda progress: os.utime(directory / "part-1.parquet", (0, 0)))
        assert_identical(run_evaluate(directory, overrides, changed), expected)
        log.loc[[20_000, 29_000], "propensity"] = "1.5"
        with pytest.raises(InputError, match="in 2 rows: the row at index 20000"):
            run_evaluate(log, overrides, remote)


def test_result_is_identical_after_losing_a_worker(lower_limit, pool, tmp_path):
    log, overrides = EVALUATE_SAMPLES["Three rankers"]()
    overrides, directory, killed = overrides | {"features": []}, write_parts(log, tmp_path / "log"), []
    lower_limit()

    def kill_worker(progress):
        if progress.message.startswith("Reading the log: ") and "7,000" not in progress.message and not killed:
            killed.extend([each for each in psutil.Process().children(True) if each.name().startswith("ray::")][:1])
            killed[0].kill()

    with open_context(None) as local, open_context(pool) as warm:
        expected = run_evaluate(directory, overrides, local)
        run_evaluate(directory, overrides, warm)
    with closing(pool.create_lease()) as lease:
        assert_identical(run_evaluate(directory, overrides, ExecutionContext(lease, kill_worker)), expected)
    assert killed


def test_errors_across_files_name_their_rows(evaluate, lower_limit, tmp_path):
    log, overrides = EVALUATE_SAMPLES["Sessions"]()
    repeated = write_parts(pd.concat([log, log[:3].assign(click=2)]), tmp_path / "sessions")
    rows = EVALUATE_SAMPLES["Three rankers"]()[0]
    rows = pd.concat([rows] * 5, ignore_index=True).assign(impression_id=lambda rows: "i" + rows.index.astype(str))
    rows.loc[len(rows)] = rows.loc[7].replace({"i7": " I7"})
    lower_limit()
    with pytest.raises(InputError, match=r"repeated within one 'episode' in 3 rows: row \d+ of part-"):
        evaluate(repeated, **overrides)
    with pytest.raises(InputError, match="repeats an earlier row in 1 row: the row at index 150000"):
        evaluate(rows, target="more_sport")


def test_ranges_read_dates_in_the_order_that_the_whole_log_shows(evaluate, lower_limit):
    log = EVALUATE_SAMPLES["Three rankers"]()[0]
    lower_limit()
    expected, actual = (
        evaluate(each, target="more_sport")
        for each in (log, log.assign(time=log["time"].dt.strftime("%d/%m/%Y %H:%M")))
    )
    assert actual.tables["days"].equals(expected.tables["days"])


def test_spare_id_of_a_long_log_becomes_its_cluster(evaluate, lower_limit, null_logs):
    log, _ = null_logs.generate_clustered_log(np.random.default_rng(0), "k", user_count=60)
    expected = evaluate(log).estimate("target", "uplift")
    lower_limit()
    for each in (log, log.assign(k=pd.factorize(log["k"])[0])):
        assert evaluate(each).estimate("target", "uplift") == pytest.approx(expected)


def test_screen_assesses_targets_on_every_partition(lower_limit, tmp_path):
    log, overrides = SCREEN_SAMPLES["Sessions"]()
    log, overrides = log.head(20_000), overrides | {"candidates": 0, "features": [], "workers": 0}
    expected = screen(log, **overrides)
    lower_limit()
    actual = screen(write_parts(log, tmp_path / "log"), **overrides)
    for metric in ("uplift", "bound", "next_step_uplift"):
        assert actual.estimate("more_clickbait", metric)[0] == pytest.approx(
            expected.estimate("more_clickbait", metric)[0]
        )


@pytest.mark.parametrize(
    "name", ["A shop", pytest.param("Slates", marks=pytest.mark.long), pytest.param("Sessions", marks=pytest.mark.long)]
)
def test_screen_trains_on_some_partitions_and_assesses_on_the_others(lower_limit, pool, tmp_path, name):
    log, overrides = SCREEN_SAMPLES[name]()
    overrides, directory = overrides | {"candidates": 4}, write_parts(log, tmp_path / "log")
    short = screen(log, **overrides, workers=0)
    lower_limit()
    long = screen(directory, **overrides, workers=0)
    assert_identical(screen(directory, **overrides, workers=2), long)
    assert long.findings.features == short.findings.features and long.findings.row_count == len(log)
    assert long.findings.control.user_count == pytest.approx(short.findings.control.user_count, rel=0.03)
    actual, expected = (each.estimate(each.findings.leader, "uplift") for each in (long, short))
    assert actual.value == pytest.approx(expected.value, abs=actual.margin + expected.margin) and actual.low > 0


@pytest.mark.parametrize(
    "name", ["Slates", *(pytest.param(each, marks=pytest.mark.long) for each in ("A shop", "Sorted results"))]
)
def test_saved_policy_gives_the_same_result_on_a_long_log(evaluate, lower_limit, pool, tmp_path, name):
    log = SCREEN_SAMPLES[name]()[0].head(24_000)
    policy = json.loads(next(iter(screen(log, candidates=3, workers=0).files.values())))
    overrides = {"policies": {"Saved": policy}, "features": []}
    short = evaluate(log, **overrides)
    lower_limit()
    with open_context(pool) as context:
        long = run_evaluate(write_parts(log, tmp_path / "log"), overrides, context)
    assert long.estimate("target", "uplift") == pytest.approx(short.estimate("target", "uplift"), abs=0.002)
    assert long.diagnostics == short.diagnostics and "repeats all of the rows" in " ".join(short.warnings)


def test_interrupt_leaves_no_working_files(evaluate, lower_limit, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    log, overrides = EVALUATE_SAMPLES["Slates"]()
    files = []

    def raise_interrupt(progress):
        if progress.message.startswith("Ordering the rows: "):
            files.extend(tmp_path.glob("*/*/*"))
            assert files[0].parent.stat().st_mode & 0o777 == 0o700 and "of 24,000 rows" in progress.message
            raise KeyboardInterrupt

    lower_limit()
    with pytest.raises(KeyboardInterrupt):
        evaluate(log, **overrides, progress=raise_interrupt)
    assert files and not list(tmp_path.iterdir())
