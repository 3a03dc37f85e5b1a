"""Joins by key columns, without SQL."""

import sqlite3

import numpy as np
import pandas as pd
import pytest

from slatelab.engine.data import Join, JoinedSource, Upload, suggest_join_keys
from slatelab.engine.reporting.reporter import format_diagnostic
from slatelab.scenarios.errors import InputError

IMPRESSIONS = Upload("impressions.csv", b"id,item,time\n11,a,1\n12,b,2\n,a,3\n14,c,4\n")
CLICKS = Upload("Clicks.csv", "imp;revenue;time;page\n14.0;2,5;9;x\n11;1,5;7;y\n;4;8;x\n14;3,5;9;z\n".encode("utf-16"))


def test_join_reports_its_matches_and_added_rows(open_source):
    log = open_source(JoinedSource(IMPRESSIONS, (Join(CLICKS, {"ID": "imp"}),)))
    assert log.columns == ["id", "item", "time", "revenue", "clicks.time", "page", "clicks.matched"]
    np.testing.assert_array_equal(log.read_numbers("revenue", needed=False), [1.5, np.nan, np.nan, 2.5, 3.5])
    assert log.read_numbers("clicks.matched").tolist() == [1, 0, 0, 1, 1]
    matches, multiplies = log.diagnostics
    assert format_diagnostic(matches) == "The join with 'Clicks.csv' matched 2 of 4 rows (50%)."
    assert multiplies.severity == "warning"
    assert "added 1 duplicate row to 4, making 5" in format_diagnostic(multiplies)
    with pytest.raises(InputError, match=r"'revenue' is missing a value in 2 rows: row 3, row 4\."):
        log.read_numbers("revenue")


def test_first_match_zero_fill_and_a_second_join(open_source):
    pages = Upload("pages.parquet", pd.DataFrame({"page": ["x", "y"], "score": [0.25, 0.5]}).to_parquet())
    clicks = Join(CLICKS, {"id": "imp"}, fill_with_zero=True, keep_first=True)
    log = open_source(JoinedSource(IMPRESSIONS, (clicks, Join(pages, {"page": "page"}, fill_with_zero=True))))
    assert log.name == "impressions.csv + Clicks.csv + pages.parquet"
    assert log.read_numbers("revenue").tolist() == [1.5, 0, 0, 2.5]
    assert log.read_numbers("score").tolist() == [0.5, 0, 0, 0.25]
    assert log.read_labels("page", needed=False).codes.tolist() == [1, -1, -1, 0]
    assert [note.code for note in log.diagnostics] == ["data.join_matches"] * 2


@pytest.mark.parametrize("seed", range(3))
def test_join_on_two_keys_equals_sqlite(open_source, seed):
    rng = np.random.default_rng(seed)
    left, right = (
        pd.DataFrame({"a": rng.choice([1, 2, 3, 4, np.nan], size), "b": rng.choice([*"uvw"], size), name: range(size)})
        for name, size in (("x", 40), ("y", 12))
    )
    connection = sqlite3.connect(":memory:")
    left.to_sql("l", connection), right.to_sql("r", connection)
    expected = pd.read_sql("SELECT x, y FROM l LEFT JOIN r USING (a, b) ORDER BY x, y", connection)
    connection.close()
    log = open_source(JoinedSource(left, (Join(right, {"a": "a", "b": "b"}),)))
    for name in "xy":
        chunks = log.map_chunks(lambda rows, name=name: rows.read_numbers(name, needed=False), 7)
        np.testing.assert_array_equal(np.concatenate(list(chunks)), expected[name])


@pytest.mark.parametrize(
    ("log", "join", "message"),
    [
        (IMPRESSIONS, Join(CLICKS, {}), "Choose the columns"),
        (IMPRESSIONS, Join(CLICKS, {"id": "absent"}), "Unknown column 'absent'"),
        (IMPRESSIONS, Join(CLICKS, {"item": "imp"}), "No row of 'Clicks.csv'"),
        (IMPRESSIONS, Join(Upload("empty.csv", b"id\n"), {"id": "id"}), "empty.csv has no rows"),
        (IMPRESSIONS, Join(Upload("b.csv", b"id\n1.23457E+18\n"), {"id": "id"}), "were rounded"),
        (pd.DataFrame({"k": [1] * 10**5}), Join(pd.DataFrame({"k": [1] * 10**5}), {"k": "k"}), "into 10,000,000,000"),
    ],
)
def test_unusable_join_is_rejected(open_source, log, join, message):
    with pytest.raises(InputError, match=message):
        open_source(JoinedSource(log, (join,)))


def test_keys_are_suggested_by_shared_values():
    assert suggest_join_keys(IMPRESSIONS, CLICKS)[0] == ("id", "imp")
