"""Cells are parsed as numbers, times and labels. An error names the column, the rows and their count."""

import pickle

import numpy as np
import pandas as pd
import pytest

from slatelab.engine.core.diagnostics import create_note
from slatelab.engine.data import NON_NEGATIVE, PROPENSITY, TIME_SPEC, WHOLE_NUMBER, columns
from slatelab.engine.data.labels import find_label_indices
from slatelab.engine.data.ordering import count_step_gaps, diagnose_step_gaps, sort_steps
from slatelab.engine.reporting.reporter import format_diagnostic
from slatelab.scenarios.errors import InputError


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["$1,200.50", "(3.5)", "−2", "1e-3", "12,34,567"], [1200.5, -3.5, -2, 0.001, 1234567]),
        (["1.234,5", "1.234", "1 234 567,25 €", "2,5%"], [1234.5, 1234, 1234567.25, 0.025]),
        (["1,234", "0.5"], [1234, 0.5]),
        (["1,234", "0,5"], [1.234, 0.5]),
        (["1.234", "2.500"], [1.234, 2.5]),
        (["0,5", "0.25"], [0.5, 0.25]),
        ([True, "no", 2, 0.5], [1, 0, 2, 0.5]),
    ],
)
def test_numbers_parse_in_every_notation(open_source, cells, values):
    assert open_source(x=cells).read_numbers("x").tolist() == values


def test_other_columns_disambiguate_a_thousands_separator(open_source):
    assert open_source("a;b\n1.234;0,5\n").read_numbers("a").tolist() == [1234]
    assert open_source("a;b\n1,234;0.5\n").read_numbers("a").tolist() == [1234]
    for text in ("a;b\n1,234;1\n", "a;b;c\n1.234;0,5;0.5\n"):
        with pytest.raises(InputError, match="'a' can be read in two ways in 1 row: row 2"):
            open_source(text).read_numbers("a")


@pytest.mark.parametrize(
    ("cells", "constraint", "message"),
    [
        ("0.5 1.5 0", PROPENSITY, r"is outside \(0, 1\] in 2 rows: row 3 \('1.5'\), row 4 \('0'\)\.$"),
        ("-0.7 0 -2", PROPENSITY, "log-probabilities"),
        ("25 50 80", PROPENSITY, "percentages"),
        ("0.5 n/a", PROPENSITY, "is missing a value in 1 row: row 3"),
        ("0.5 #DIV/0!", PROPENSITY, r"is not a number in 1 row: row 3 \('#DIV/0!'\)"),
        ("1 inf", NON_NEGATIVE, "is infinite"),
        ("1 " + "-1 " * 7, NON_NEGATIVE, r"is negative in 7 rows: row 3 .* row 7 \('-1'\) and 2 more"),
        ("$5 USD6 ¥0 ¥700", NON_NEGATIVE, "another currency than its first amount in 1 row: row 5"),
        ("1 1.5", WHOLE_NUMBER, "is not a whole number"),
        ("0.5 1.234 2,5 0.7", NON_NEGATIVE, "different decimal mark from its other rows in 1 row: row 4"),
    ],
)
def test_row_error_names_column_rows_and_count(open_source, cells, constraint, message):
    log = open_source("id;x\n" + "".join(f"a;{cell}\n" for cell in cells.split()))
    with pytest.raises(InputError, match=f"^Column 'x' .*{message}") as error_info:
        log.read_numbers("x", constraint)
    assert str(pickle.loads(pickle.dumps(error_info.value))) == str(error_info.value)


def test_probability_within_tolerance_above_one_is_clipped(open_source):
    assert open_source(p=[1 + 2e-16]).read_numbers("p", PROPENSITY).tolist() == [1]


def test_only_needed_rows_must_have_a_value(open_source):
    log = open_source(price=[1.5, None, None], won=["TRUE", "false", "true"])
    with pytest.raises(InputError, match="1 row: the row at index 2"):
        log.read_numbers("price", needed=log.read_flags("won"))
    np.testing.assert_array_equal(log.read_numbers("price", needed=False), [1.5, np.nan, np.nan])


@pytest.mark.parametrize(
    "cells",
    [
        ["2026-03-04 14:05", "2026-03-31"],
        ["2026-03-04T15:05:00+01:00", "2026-03-31T00:00:00Z"],
        ["2026-03-04 14:05:00 UTC", "2026-03-31 00:00:00 UTC"],
        ["04/03/2026 14:05", "31/03/2026"],
        ["3/4/26 2:05 PM", "3/31/26 12:00 AM"],
        ["04.03.2026 14:05:00", "31.03.2026 00:00:00"],
        ["2026/03/04 14:05", "March 31, 2026"],
        ["4 Mar 2026 14:05", "31-Mar-2026"],
        ["04-Mar-26 14:05", "31-Mar-26 00:00"],
        ["Wed, 04 Mar 2026 14:05:00 GMT", "Tue, 31 Mar 2026 00:00:00 GMT"],
        [1772633100, 1774915200],
        ["1772633100000", "20260331"],
        [202603041405, 2026033100],
        ["20260304140500", "20260331000000"],
        [46085.586805556, 46112],
        pd.to_datetime(["2026-03-04 09:05", "2026-03-30 20:00"]).tz_localize("America/New_York"),
    ],
    ids=lambda cells: str(cells[0]),
)
def test_times_parse_in_every_format(open_source, assign_roles, cells):
    log = open_source(Timestamp=cells)
    times = log.read_times(assign_roles(log, [TIME_SPEC])["time"])
    np.testing.assert_array_equal(times, np.array(["2026-03-04T14:05", "2026-03-31"], "datetime64[us]"))
    assert log.describe_source().date_range == ("2026-03-04", "2026-03-31")


def test_unix_times_of_2034_are_not_taken_for_dates_and_hours(open_source):
    seconds = 2026030100 + 37 * np.arange(500)
    np.testing.assert_array_equal(open_source(t=seconds).read_times("t"), seconds.astype("datetime64[s]"))


@pytest.mark.parametrize("name", ["Date", "report_date"])
@pytest.mark.parametrize("clock", [["23:59", "2:05 PM"], ["1900-01-01 23:59", "1900-01-01 14:05"]])
def test_a_column_of_dates_and_one_of_times_of_day_are_joined(open_source, assign_roles, name, clock):
    log = open_source(**{name: ["30/03/2026", "31/03/2026"]}, Time=clock, signup_date="2020-01-01")
    times = log.read_times(assign_roles(log, [TIME_SPEC])["time"])
    np.testing.assert_array_equal(times, np.array(["2026-03-30T23:59", "2026-03-31T14:05"], "datetime64[us]"))
    assert log.describe_source().date_range == ("2026-03-30", "2026-03-31")


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/02/2026", "03/02/2026"], "could have the day or the month first in 2 rows"),
        (["13/02/2026", "14/02/2026", "02/15/2026"], "not a date or time in 1 row: the row at index 2"),
        (["2026-02-03", "2026-13-02"], "not a date or time in 1 row"),
        (["2026-02-03", "now"], "not a date or time in 1 row"),
        (["2026-02-03", ""], "missing a value"),
        ([1, 2], "not a date or time in 2 rows"),
    ],
)
def test_ambiguous_and_invalid_times_are_rejected(open_source, cells, message):
    with pytest.raises(InputError, match=message):
        open_source(t=cells).read_times("t")


@pytest.mark.parametrize(("time_format", "first_field"), [("%d/%m/%Y %H:%M", "day"), ("%m/%d/%y %H:%M", "month")])
def test_consecutive_days_determine_the_date_order_with_a_note(open_source, time_format, first_field):
    times = pd.date_range("2026-03-02", "2026-03-04", freq="8h")
    log = open_source(t=times.strftime(time_format))
    np.testing.assert_array_equal(log.read_times("t"), times)
    date_range = ["2026-03-02", "2026-03-04"]
    assert log.diagnostics == [
        create_note("data.date_order", column="t", first_field=first_field, date_range=date_range)
    ]


def test_times_of_day_without_a_date_give_no_date_range(open_source, assign_roles):
    log = open_source(t=["09:30", "14:05:30", "2:15 PM"])
    assert log.get_column_type("t") == "time"
    times = log.read_times(assign_roles(log, [TIME_SPEC], time="t")["time"])
    seconds = (times - times.astype("datetime64[D]")).astype("timedelta64[s]").astype(int)
    assert seconds.tolist() == [34200, 50730, 51300]
    assert log.describe_source().date_range == ()


@pytest.mark.parametrize("cells", [[10, 2, 10], [10.0, 2.0, 10.0], ["10", " 2", "10.0"], np.uint8([10, 2, 10])])
def test_numbered_labels_are_in_numeric_order(open_source, cells):
    labels = open_source(a=cells).read_labels("a")
    assert (labels.names, labels.codes.tolist()) == (["2", "10"], [1, 0, 1])


def test_long_ids_stay_distinct(open_source):
    assert open_source("id,x\n9007199254740993,1\n9007199254740992,1\n007,1\n7,1\n").read_labels("id").count == 4
    assert open_source(id=["1", "1,000"]).read_labels("id").count == 2
    with pytest.raises(InputError, match="a spreadsheet has rounded in 1 row"):
        open_source(id=["12", "9.0072E+15"]).read_labels("id")


def test_labels_that_differ_in_case_are_merged_with_a_note(open_source):
    log = open_source(a=["Sci-Fi", "sci-fi", "C++", "C", None, "C."])
    labels = log.read_labels("a", needed=False)
    assert labels.codes.tolist() == [2, 2, 1, 0, -1, 0]
    assert find_label_indices(["SCI_FI", "c", "C#"], labels.names).tolist() == [2, 0, -1]
    assert log.diagnostics == [create_note("data.merged_labels", column="a", spellings=["C", "C."])]


def test_families_match_actions_whatever_their_spelling(open_source):
    log = open_source(
        "action,Target Prob Short_Video,target_prob_news,q_hat_NEWS,q_hat_short video\nshort video,.7,.3,1,2\n"
    )
    target = log.find_column_family("target_prob_")
    assert log.read_distribution(target)[0, log.read_family_indices(target, "action")].tolist() == [0.7]
    assert log.read_matrix(log.find_column_family("q_hat_", like=target)).tolist() == [[1, 2]]


def test_invalid_column_families_are_rejected(open_source):
    log = open_source(action=[0, 1, 2], p_0=[0.333, 0.5, 0.5], p_1=[0.666, 0.4, 0.5], q_0=0, r_a=0, R_A=0)
    family = log.find_column_family("p_")
    with pytest.raises(InputError, match=r"'p_0' and 'p_1' do not sum to 1 in 1 row: the row at index 1 \(0.9\)"):
        log.read_distribution(family)
    with pytest.raises(InputError, match=r"has no column among .* index 2 \(2\)"):
        log.read_family_indices(family, "action")
    with pytest.raises(InputError, match="lacks 'q_1'"):
        log.find_column_family("q_", like=family)
    with pytest.raises(InputError, match="two columns named"):
        log.find_column_family("r_")


def test_rows_are_ordered_and_repeated_steps_are_found():
    order, is_repeated = sort_steps(np.array([1, 0, 0, 1, 0]), np.array([1, 10, 9, 0, 9]))
    assert order.tolist() == [2, 4, 1, 3, 0] and np.flatnonzero(is_repeated).tolist() == [4]


def test_each_decision_of_the_reader_has_a_message(open_source, assign_roles):
    log = open_source(
        report_date="2026-03-01",
        time=["09:00", "10:00", "11:00", "12:00"],
        created=["02/03/2026"] * 4,
        step=[0, 1, 2, 4],
        item=["a", "A", "b", "b"],
    )
    assign_roles(log, [TIME_SPEC], ignore=["created"])
    log.read_times("created")
    log.read_labels("item")
    gaps = count_step_gaps(log.read_numbers("step"), np.ones(3, bool))
    log.diagnostics += diagnose_step_gaps("step", gaps, "estimates")
    assert [(diagnostic.severity, format_diagnostic(diagnostic)) for diagnostic in log.diagnostics] == [
        ("info", "The times of day in 'time' were dated by column 'report_date'."),
        ("info", "Column 'created' could have the day or the month first. It was read month first: 2026-02-03."),
        (
            "info",
            "In column 'item', labels that differ only in letter case or a full stop, such as 'a' and 'A', "
            "count as one.",
        ),
        ("warning", "Column 'step' skips steps in 1 place. If rows are missing there, the estimates are biased."),
    ]


def test_features_are_numbers_or_frequency_ranks(open_source):
    log = open_source(",day,request,device,age\n0,2026-01-01,r1,web,30\n1,2026-01-01,r2,ios,\n2,2026-01-01,r3,web,4\n")
    features = log.read_features(["device", "age"])
    assert (features.names, features.categorical.tolist()) == (["device", "age"], [True, False])
    np.testing.assert_array_equal(features.values, [[0, 30], [1, np.nan], [0, 4]])


def test_chunks_equal_the_whole_log_and_merge_their_errors(open_source, monkeypatch):
    monkeypatch.setattr(columns, "CHUNK_ROWS", 30_000)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"user": rng.integers(0, 90_000, 300_000), "price": rng.random(300_000)})
    frame["name"] = "u" + frame["user"].astype(str).str.zfill(5)
    frame.loc[[7, 250_000], "price"] = -1
    log = open_source(frame.to_parquet(row_group_size=70_001))
    for column in ("user", "name"):
        codes = np.concatenate(list(log.map_chunks(lambda chunk, c=column: chunk.read_labels(c).codes, 41_000)))
        np.testing.assert_array_equal(codes, np.unique(frame["user"], return_inverse=True)[1])
    prices = np.concatenate(list(log.map_chunks(lambda chunk: chunk.read_numbers("price"), 41_000)))
    np.testing.assert_array_equal(prices, frame["price"])
    with pytest.raises(InputError, match=r"in 2 rows: row 8 \(-1\), row 250001 \(-1\)"):
        list(log.map_chunks(lambda chunk: chunk.read_numbers("price", NON_NEGATIVE), 41_000))
