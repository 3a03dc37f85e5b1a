"""What changed since the last run, from Python and from the command."""

import json
import math
from datetime import date
from typing import ClassVar

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from slatelab.engine import evaluate
from slatelab.engine.core.run_record import RECORD_FILE_NAME, RunRecord
from slatelab.engine.core.storage import VersionedDocument
from slatelab.engine.datasets.decisions import generate_three_rankers_log
from slatelab.engine.reporting.run_changes import describe_changes
from slatelab.engine.whatif.run_changes import compare_estimates
from slatelab.scenarios import InputError

METRIC = {"label": "Uplift", "format": ".1%", "prefix": "", "scale": 1}


def create_record(uplifts, **fields):
    """A record of `evaluate`, from a (value, low, high) per subject."""
    summary = [
        {"subject": subject, "metric": "uplift", "value": value, "low": low, "high": high}
        for subject, (value, low, high) in uplifts.items()
    ]
    defaults = {"analysis": "evaluate", "run_date": date(2026, 3, 2), "headline": "Test a.", "log_name": "log.csv"}
    defaults |= {"row_count": 9, "date_range": (), "roles": {}, "settings": {}, "verdicts": {}, "warnings": []}
    defaults["leader"] = ""
    labels = {"subjects": {subject: subject for subject in uplifts}, "metrics": {"uplift": METRIC}}
    return RunRecord(summary=summary, **defaults | labels | fields)


@pytest.fixture(scope="module")
def weeks():
    """Two halves of one log, and the second half with the clicks of another order of the rows."""
    log = generate_three_rankers_log()[0].head(12_000)
    first, second = log.iloc[::2], log.iloc[1::2]
    return first, second, second.assign(click=np.random.default_rng(0).permutation(second["click"]))


def test_difference_of_symmetric_intervals_is_the_two_sample_z_interval():
    (change,) = compare_estimates(create_record({"a": (1, -2, 4)}), create_record({"a": (7, 3, 11)}))
    assert (change.difference, change.is_significant) == ((6, 1, 11), True)


def test_false_changes_stay_under_five_percent_among_many_estimates():
    rng = np.random.default_rng(0)

    def draw_record():
        return create_record({str(index): (x, x - 1.96, x + 1.96) for index, x in enumerate(rng.normal(size=10))})

    alarms = [any(each.is_significant for each in compare_estimates(draw_record(), draw_record())) for _ in range(1000)]
    assert 0.03 < np.mean(alarms) < 0.065


@pytest.mark.parametrize(
    ("uplifts", "fields", "expected"),
    [
        ({"a": (0.1, 0.09, 0.11)}, {}, "No estimate changed."),
        ({"a": (0.105, 0.095, 0.115)}, {}, "No estimate changed by more than chance explains."),
        ({"a": (0.2, 0.19, 0.21)}, {}, "For a, “Uplift” changed from 10.0% to 20.0%, which is more than chance"),
        ({"a": (0.2, math.nan, math.nan)}, {}, "no reliable interval"),
        ({"a": (0.1, 0.09, 0.11)}, {"verdicts": {"a": "worse"}}, "a went from “Better” to “Worse”"),
        ({"b": (0.1, 0.09, 0.11)}, {}, "New in this run: b. No longer in it: a."),
        ({"a": (0.1, 0.09, 0.11)}, {"warnings": [{"code": "x.y", "is_untrusted": True}]}, "fails a check of trust"),
    ],
)
def test_headline_gives_the_most_important_change(uplifts, fields, expected):
    previous = create_record({"a": (0.1, 0.09, 0.11)}, verdicts={"a": "better"})
    assert expected in describe_changes(previous, create_record(uplifts, **fields)).headline


def test_headline_says_whether_the_best_candidate_is_the_same():
    uplifts, verdicts = {"a": (0.1, 0.09, 0.11), "b": (0.1, 0.09, 0.11)}, {"a": "better", "b": "better"}
    first, second = (create_record(uplifts, verdicts=verdicts, leader=leader) for leader in "ab")
    assert describe_changes(first, first).headline == "The best is still a. No estimate changed."
    assert describe_changes(first, second).headline == "The best is now b, in place of a."


def test_untrusted_estimate_is_never_a_significant_change():
    current = create_record({"a": (9, 8, 10)}, verdicts={"a": "unjudged"})
    assert compare_estimates(create_record({"a": (1, 0, 2)}), current)[0].is_significant is None


@given(st.tuples(st.floats(), st.floats(), st.floats()), st.text())
def test_record_is_strict_json_and_keeps_every_number(numbers, subject):
    text = create_record({subject: numbers}).dump_document()
    json.loads(text, parse_constant=pytest.fail)
    np.testing.assert_equal(tuple(RunRecord.parse_document(text).index_estimates()[subject, "uplift"]), numbers)


def test_migrations_apply_in_order_from_the_stored_version():
    class Document(VersionedDocument):
        description: ClassVar = "document"
        migrations: ClassVar = (lambda old: {"name": old["title"]}, lambda old: {"names": [old["name"]]})
        names: list[str]

    texts = ['{"version":1,"title":"a"}', '{"version":2,"name":"a"}', Document(names=["a"]).dump_document()]
    assert [Document.parse_document(text).names for text in texts] == [["a"]] * 3
    with pytest.raises(InputError, match="reads up to version 3"):
        Document.parse_document('{"version":4}')
    for text in ("", "[]", "{}", '{"version":1}', '{"version":1.0}', '{"version":3,"names":1}'):
        with pytest.raises(InputError, match="The document is damaged"):
            Document.parse_document(text)


def test_python_compares_with_a_previous_result(weeks):
    first = evaluate(weeks[0], target="personalised", workers=0)
    assert first.since_last_run is None
    same = evaluate(weeks[1], target="personalised", workers=0, previous=first).since_last_run
    assert not any(change.is_significant for change in same.estimates)
    assert same.details[-1].endswith(first.headline)
    broken = evaluate(weeks[2], target="personalised", seed=3, workers=0, previous=first).since_last_run
    assert "from “Better” to" in broken.headline
    assert "The roles or settings differ too: Random seed from 0 to 3." in broken.details
    with pytest.raises(InputError, match="'previous' must be the Result"):
        evaluate(weeks[0], previous="last")


def test_scheduler_compares_each_run_with_the_one_before(weeks, call_command, tmp_path):
    for index, log in enumerate(weeks):
        log.to_csv(tmp_path / f"week{index}.csv", index=False)
    call_command("evaluate", "week0.csv", "--target", "personalised", "--out", "last", check=True)
    rerun = ["--settings", "last/settings.json"]
    printed = call_command("evaluate", "week1.csv", *rerun, "--out", "last", check=True).stdout
    assert "What changed since" in printed and "Beyond chance" in (tmp_path / "last" / "report.html").read_text("utf-8")
    assert "Last time, on week0.csv (6,000 rows" in printed
    document = json.loads(call_command("evaluate", "week2.csv", *rerun, "--format", "json", check=True).stdout)
    assert "on week1.csv" in document["since_last_run"]["details"][-1]
    change = document["since_last_run"]["changes"][0]
    assert change["current"] == next(row["value"] for row in document["summary"] if row["metric"] == "uplift")
    assert change["value"] == pytest.approx(change["current"] - change["previous"])

    (record := tmp_path / "last" / RECORD_FILE_NAME).write_text("{")
    assert "is damaged. Remove it" in call_command("evaluate", "week2.csv", *rerun).stderr
    record.unlink()
    assert "What changed" not in call_command("evaluate", "week2.csv", *rerun, check=True).stdout
